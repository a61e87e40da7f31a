"""Ticks' results to Cloud Monitoring, within its limits."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from goodstream.analysis import metrics
from goodstream.pipeline.sinks import time_series
from goodstream.pipeline.sinks.sink import MAX_DELIVERY_SECONDS, Delivery, snapshot_in
from goodstream.protos.stream_pb2 import MonitoringMemory, Report

# In an outage, how far back a key's waiting results reach from its newest.
MAX_BACKLOG_SECONDS = 600
# Failed deliveries in a row after which points that fail beside good ones are dropped.
_MAX_PARTIAL_RETRIES = 3
_SPACING_MICROS = time_series.MIN_SPACING_SECONDS * 1_000_000


class Gauge(NamedTuple):
    metric_type: str
    labels: Iterable[tuple[str, str]]
    # An `int` is written as INT64.
    number: float


@dataclass(frozen=True)
class MonitoringSink:
    project: str
    host: str | None = None
    essential: bool = False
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
            result.SerializeToString() for queue in queues.values() for result in queue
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
        """Sends each key's oldest result, so that no request holds a series twice."""
        request = time_series.Request(name=f"projects/{self.project}")
        # Keys whose result is done once the request is sent, with their points' time.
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
            result, written = queue[0], remembered.written[key]
            point_micros = round(snapshot_in(result).as_of * 1e6)
            if point_micros < written.point_micros + _SPACING_MICROS:
                repeated = point_micros <= written.point_micros - _SPACING_MICROS
                if not result.last or repeated:
                    complete[key] = written.point_micros
                    continue
                # No later tick will stand in for it, so it takes the first time allowed.
                point_micros = written.point_micros + _SPACING_MICROS
            template = self._series(result, point_micros)
            _note_causes(result, written)
            for sample in self._samples(result, written):
                if not math.isfinite(sample.number):
                    delivery.dropped += 1
                    continue
                if len(request.time_series) == time_series.MAX_SERIES_PER_REQUEST:
                    send()
                _add_series(request, template, sample)
            complete[key] = point_micros
            if time.monotonic() > deadline:
                break
        send()

    def _series(self, result: Report, point_micros: int) -> Any:
        """What all series of a result have in common."""
        series = time_series.Request().time_series.add()
        self._set_resource(series.resource, result)
        series.points.add().interval.end_time.FromMicroseconds(point_micros)
        return series

    def _set_resource(self, resource: Any, result: Report) -> None:
        namespace, _, name = _key(result).partition("/")
        resource.type = metrics.RESOURCE_TYPE
        resource.labels.update(
            project_id=self.project, location="global", namespace=namespace, job=name, task_id="0"
        )

    def _samples(self, result: Report, written: MonitoringMemory.Written) -> Iterator[Gauge]:
        if result.HasField("job"):
            values = metrics.job_values(
                result.job, [*written.causes], [*written.custom_events], [*written.reasons]
            )
            if self.essential:
                values = metrics.essential_values(values)
        elif result.HasField("suite"):
            values = metrics.suite_values(result.suite)
        else:
            values = metrics.health_values(result.health)
        for metric, labels, number in values:
            pairs = zip(metric.labels, labels, strict=True)
            yield Gauge(metric.type, pairs, metric.value_type(number))

    def _queues(
        self, items: list[bytes], oldest_seconds: float, delivery: Delivery
    ) -> dict[str, deque[Report]]:
        """Each key's results, oldest first. Those too old to wait for are counted as dropped."""
        by_key: dict[str, dict[float, Report]] = defaultdict(dict)
        for result in map(Report.FromString, items):
            by_key[_key(result)][snapshot_in(result).as_of] = result
        queues: dict[str, deque[Report]] = {}
        for key, by_time in by_key.items():
            start_seconds = max(oldest_seconds, max(by_time) - MAX_BACKLOG_SECONDS)
            for as_of, result in sorted(by_time.items()):
                if as_of >= start_seconds:
                    queues.setdefault(key, deque()).append(result)
                else:
                    written = MonitoringMemory.Written()
                    _note_causes(result, written)
                    delivery.dropped += sum(1 for _ in self._samples(result, written))
        return queues


def _note_causes(result: Report, written: MonitoringMemory.Written) -> None:
    """Late events can take a cause out of even the whole life, and its series must go to zero."""
    every = [result.job.cumulative, *result.job.windows.values()]
    written.causes[:] = sorted(set(written.causes).union(*(each.badput_seconds for each in every)))
    written.custom_events[:] = sorted(
        set(written.custom_events).union(*(each.custom_badput_seconds for each in every))
    )
    written.reasons[:] = sorted(
        set(written.reasons).union(*(each.failure_seconds for each in every))
    )


def _add_series(request: Any, template: Any, sample: Gauge) -> None:
    series = request.time_series.add()
    series.CopyFrom(template)
    series.metric.type = sample.metric_type
    labels = series.metric.labels
    for key, text in sample.labels:
        labels[key] = text
    if isinstance(sample.number, int):
        series.points[0].value.int64_value = sample.number
    else:
        series.points[0].value.double_value = sample.number


def _key(result: Report) -> str:
    if result.HasField("job"):
        return f"{metrics.JOB_NAMESPACE}/{result.job.job}"
    if result.HasField("suite"):
        return f"{metrics.SUITE_NAMESPACE}/{result.suite.flavor}"
    return f"{metrics.PIPELINE_NAMESPACE}/{result.health.subscription}"
