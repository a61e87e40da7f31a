"""Ticks' reports to Cloud Monitoring, within its limits."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from goodstream.analysis import metrics
from goodstream.pipeline.sinks import time_series
from goodstream.pipeline.sinks.sink import MAX_DELIVERY_SECONDS, Delivery, snapshot_in
from goodstream.protos.stream_pb2 import MonitoringMemory, Report

# In an outage, how far back a key's waiting reports reach from its newest.
MAX_BACKLOG_SECONDS = 600
# Failed deliveries in a row after which points that fail beside good ones are dropped.
_MAX_PARTIAL_RETRIES = 3
_SPACING_MICROS = time_series.MIN_SPACING_SECONDS * 1_000_000


class Gauge(NamedTuple):
    metric_type: str
    labels: dict[str, str]
    # An `int` is written as INT64.
    number: float


@dataclass(frozen=True)
class MonitoringSink:
    project: str
    host: str | None = None
    essential: bool = False
    tick_seconds: float = math.inf
    name = "points"
    lasting = False

    def pack(self, element: Report) -> tuple[str, bytes] | None:
        if element.job.settings.skip_monitoring:
            return None
        return _key(element), element.SerializeToString()

    def deliver(self, items: list[bytes], memory: bytes, failures: int) -> Delivery:
        remembered = MonitoringMemory.FromString(memory)
        oldest_seconds = time.time() - time_series.MAX_AGE_SECONDS
        for key, written in list(remembered.written.items()):
            if written.point_micros / 1e6 < oldest_seconds:
                del remembered.written[key]
        delivery = Delivery()
        queues = self._queues(items, oldest_seconds, delivery)
        deadline = time.monotonic() + MAX_DELIVERY_SECONDS
        try:
            while queues and time.monotonic() < deadline:
                self._send_round(queues, remembered, delivery, failures, deadline)
        except time_series.TransientError as error:
            delivery.failure = str(error)
            delivery.written += error.stored
        delivery.left = [
            report.SerializeToString() for queue in queues.values() for report in queue
        ]
        delivery.memory = remembered.SerializeToString()
        return delivery

    def _send_round(
        self,
        queues: dict[str, deque[Report]],
        remembered: MonitoringMemory,
        delivery: Delivery,
        failures: int,
        deadline: float,
    ) -> None:
        """Sends each key's oldest report, so that no request holds a series twice."""
        request = time_series.Request(name=f"projects/{self.project}")
        # Keys whose report is done once the request is sent, with their points' time.
        complete: dict[str, int] = {}

        def send() -> None:
            if request.time_series:
                stored = time_series.write(request, self.host, failures < _MAX_PARTIAL_RETRIES)
                delivery.written += stored
                delivery.dropped += len(request.time_series) - stored
                del request.time_series[:]
            for key, point_micros in complete.items():
                remembered.written[key].point_micros = point_micros
                queues[key].popleft()
                if not queues[key]:
                    del queues[key]
            complete.clear()

        for key, queue in list(queues.items()):
            report, written = queue[0], remembered.written[key]
            point_micros = round(snapshot_in(report).as_of * 1e6)
            has_close_ticks = self.tick_seconds < time_series.MIN_SPACING_SECONDS
            if report.last and has_close_ticks and not written.point_micros:
                # Before a restart, a point may have been written just before this one.
                point_micros += _SPACING_MICROS
            elif point_micros < written.point_micros + _SPACING_MICROS:
                repeated = point_micros <= written.point_micros - _SPACING_MICROS
                if not report.last or repeated:
                    complete[key] = written.point_micros
                    continue
                # No later tick will stand in for it, so it takes the first time allowed.
                point_micros = written.point_micros + _SPACING_MICROS
            resource, interval = self._resource(report), time_series.Interval()
            interval.end_time.FromMicroseconds(point_micros)
            metrics.note_losses(report.job, written)
            for gauge in self._gauges(report, written):
                if not math.isfinite(gauge.number):
                    delivery.dropped += 1
                    continue
                if len(request.time_series) == time_series.MAX_SERIES_PER_REQUEST:
                    send()
                _add_series(request, gauge, resource, interval)
            complete[key] = point_micros
            if time.monotonic() > deadline:
                break
        send()

    def _resource(self, report: Report) -> Any:
        namespace, _, name = _key(report).partition("/")
        labels = {"project_id": self.project, "location": "global", "task_id": "0"}
        return time_series.Resource(
            type=metrics.RESOURCE_TYPE, labels={"namespace": namespace, "job": name, **labels}
        )

    def _gauges(self, report: Report, written: MonitoringMemory.Written) -> Iterator[Gauge]:
        if report.HasField("job"):
            values = metrics.job_values(report.job, written)
            if self.essential:
                values = metrics.essential_values(values)
        elif report.HasField("suite"):
            values = metrics.suite_values(report.suite)
        else:
            values = metrics.health_values(report.health)
        for metric, labels, number in values:
            pairs = dict(zip(metric.labels, labels, strict=True))
            yield Gauge(metric.type, pairs, metric.value_type(number))

    def _queues(
        self, items: list[bytes], oldest_seconds: float, delivery: Delivery
    ) -> dict[str, deque[Report]]:
        """Each key's reports, oldest first. Those too old to wait for are counted as dropped."""
        by_key: dict[str, dict[float, Report]] = defaultdict(dict)
        for report in map(Report.FromString, items):
            by_key[_key(report)][snapshot_in(report).as_of] = report
        queues: dict[str, deque[Report]] = {}
        for key, by_time in by_key.items():
            start_seconds = max(oldest_seconds, max(by_time) - MAX_BACKLOG_SECONDS)
            for as_of, report in sorted(by_time.items()):
                if as_of >= start_seconds:
                    queues.setdefault(key, deque()).append(report)
                else:
                    written = MonitoringMemory.Written()
                    metrics.note_losses(report.job, written)
                    delivery.dropped += sum(1 for _ in self._gauges(report, written))
        return queues


def _add_series(request: Any, gauge: Gauge, resource: Any, interval: Any) -> None:
    value = {"int64_value" if isinstance(gauge.number, int) else "double_value": gauge.number}
    request.time_series.add(
        metric={"type": gauge.metric_type, "labels": gauge.labels},
        resource=resource,
        points=[{"interval": interval, "value": value}],
    )


def _key(report: Report) -> str:
    if report.HasField("job"):
        return f"{metrics.JOB_NAMESPACE}/{report.job.job}"
    if report.HasField("suite"):
        return f"{metrics.SUITE_NAMESPACE}/{report.suite.flavor}"
    return f"{metrics.PIPELINE_NAMESPACE}/{report.health.subscription}"
