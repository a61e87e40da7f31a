"""Jobs' figures under the names and labels of ml-goodput-measurement 0.3.0."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from goodstream.common.causes import Cause
from goodstream.pipeline.sinks.monitoring import Gauge, MonitoringSink
from goodstream.pipeline.sinks.time_series import Resource
from goodstream.protos.snapshot_pb2 import Figures
from goodstream.protos.stream_pb2 import MonitoringMemory, Report

_PREFIX = "compute.googleapis.com/workload/"
_RESOURCE_TYPE = "compute.googleapis.com/Workload"

# A metric's name, its labels and its value.
_Row = tuple[str, dict[str, str], float]


@dataclass(frozen=True)
class WorkloadSink(MonitoringSink):
    """A sink of its own, so that a refusal of this reserved domain costs no other point."""

    location: str = field(kw_only=True)
    name = "workload_points"

    def pack(self, element: Report) -> tuple[str, bytes] | None:
        return super().pack(element) if element.HasField("job") else None

    def _resource(self, report: Report) -> Any:
        labels = {"location": self.location, "workload_id": report.job.job, "replica_id": "0"}
        return Resource(type=_RESOURCE_TYPE, labels=labels)

    def _gauges(self, report: Report, written: MonitoringMemory.Written) -> Iterator[Gauge]:
        job = report.job
        common = {"accelerator_type": job.settings.accelerator_type or "UNKNOWN"}
        if cluster := job.settings.labels.get("cluster_name"):
            common["cluster_name"] = cluster
        for name, labels, number in _rows(report, written):
            yield Gauge(_PREFIX + name, common | labels, number)
        if job.HasField("ideal_step_seconds"):
            yield Gauge(f"{_PREFIX}performance", {}, job.ideal_step_seconds)


def _rows(report: Report, written: MonitoringMemory.Written) -> Iterator[_Row]:
    job, run = report.job, report.job.cumulative
    cumulative = {"window_type": "cumulative"}
    yield "goodput_time", {"goodput_source": "TOTAL"}, run.productive_seconds
    for source, seconds in _badput(run, written.causes, written.custom_events).items():
        yield "badput_time", {"badput_source": source}, seconds
    yield "disruptions", cumulative, run.disruptions
    yield "total_elapsed_time", cumulative, run.elapsed_seconds
    if job.HasField("highest_surviving_step"):
        yield "max_productive_steps", {}, job.highest_surviving_step
    if job.HasField("step_time_deviation_seconds") and not job.settings.skip_step_time_deviation:
        yield "step_time_deviation", {}, job.step_time_deviation_seconds
    # The library spells the window's type in capitals for these alone.
    yield from _slices(run, {"window_type": "CUMULATIVE", "rolling_window_size": "0"})

    for size_seconds, figures in job.windows.items():
        if not figures.HasField("goodput_percent"):
            continue
        size = {"rolling_window_size": str(size_seconds)}
        yield "interval_goodput", {"goodput_source": "TOTAL", **size}, figures.goodput_percent
        for source, seconds in _badput(figures, written.causes, written.custom_events).items():
            percent = 100 * seconds / figures.elapsed_seconds
            yield "interval_badput", {"badput_source": source, **size}, percent
        yield from _slices(figures, {"window_type": "INTERVAL", **size})


def _badput(
    figures: Figures, causes: Collection[str], custom_events: Collection[str]
) -> dict[str, float]:
    """Custom events stand in for their total. Names that differ only in case are one source."""
    seconds = {
        cause: figures.badput_seconds.get(cause, 0.0) for cause in causes if cause != Cause.CUSTOM
    }
    for event in custom_events:
        source = f"{Cause.CUSTOM}.{event.upper()}"
        seconds[source] = seconds.get(source, 0.0) + figures.custom_badput_seconds.get(event, 0.0)
    return seconds


def _slices(figures: Figures, labels: dict[str, str]) -> Iterator[_Row]:
    for name in "stepping_slice_efficiency", "available_slice_efficiency":
        if figures.HasField(name):
            yield name, labels, getattr(figures, name)
