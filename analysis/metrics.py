"""Every metric that goodstream writes, and its values in a snapshot."""

from collections.abc import Iterable, Iterator, MutableSequence
from dataclasses import dataclass
from typing import Any

from goodstream.accounting.states import State
from goodstream.analysis.speed import is_slow, late_now
from goodstream.common.causes import Cause
from goodstream.common.formatting import format_window
from goodstream.common.reasons import Reason
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.protos.stream_pb2 import MonitoringMemory
from goodstream.protos.suite_pb2 import SuiteFigures, SuiteSnapshot

PREFIX = "custom.googleapis.com/goodstream/"
RESOURCE_TYPE = "generic_task"
# The resource's `namespace` label. Its `job` label names the job, flavor or subscription.
JOB_NAMESPACE = "training"
SUITE_NAMESPACE = "ci"
PIPELINE_NAMESPACE = "pipeline"
# The `window` label of a figure for a job's whole run.
WHOLE_RUN = "life"
# The `weight` label. A fleet's goodput goes by the first of these that any of its jobs has.
WEIGHTS = ("chips", "none")
# By group, the label that names the subject in Prometheus, which keeps `job` for itself.
SUBJECT_LABELS = {
    "job": "job_name",
    "suite": "flavor",
    "pipeline": "subscription",
    "bucket": "kind",
}


@dataclass(frozen=True)
class Metric:
    """A gauge. If the last part of its name is a snapshot's field, that gives its value."""

    name: str
    value_type: type[int] | type[float]
    unit: str
    labels: tuple[str, ...]
    description: str

    @property
    def type(self) -> str:
        return PREFIX + self.name

    @property
    def prometheus_name(self) -> str:
        return "goodstream_" + self.name.replace("/", "_")

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]


_WINDOW = ("window",)
_WEIGHTED = ("window", "weight")

# One row a line reads better than the formatter's layout.
# fmt: off
METRICS = {metric.name: metric for metric in (
    Metric("job/goodput_percent", float, "%", _WINDOW, "Productive share of elapsed time."),
    Metric("job/elapsed_seconds", float, "s", _WINDOW, "The job's time within the window."),
    Metric("job/productive_seconds", float, "s", _WINDOW, "Time in steps that were kept."),
    Metric("job/weighted_elapsed_seconds", float, "s", _WEIGHTED, "Time with a goodput, by chips."),
    Metric("job/weighted_productive_seconds", float, "s", _WEIGHTED, "The productive part of it."),
    Metric("job/badput_seconds", float, "s", ("window", "cause"), "Time lost, by cause."),
    Metric("job/custom_badput_seconds", float, "s", ("window", "event"), "Time by custom event."),
    Metric("job/failure_seconds", float, "s", ("window", "reason"), "Time lost to failures."),
    Metric("job/data_loading_async_seconds", float, "s", _WINDOW, "Loading that overlapped steps."),
    Metric("job/excluded_seconds", float, "s", _WINDOW, "Time left out of elapsed time."),
    Metric("job/disruptions", int, "1", _WINDOW, "Stops, rollbacks and elastic events."),
    Metric("job/steps_completed", int, "1", _WINDOW, "Steps completed."),
    Metric("job/steps_lost", int, "1", _WINDOW, "Steps that had to be taken again."),
    Metric("job/checkpoint_saves", int, "1", _WINDOW, "Checkpoints saved."),
    Metric("job/step_seconds", float, "s", _WINDOW, "The time of one step."),
    Metric("job/step_time_deviation_seconds", float, "s", _WINDOW, "Distance from the ideal."),
    Metric("job/stepping_slice_efficiency", float, "1", _WINDOW, "Share of slices stepping."),
    Metric("job/available_slice_efficiency", float, "1", _WINDOW, "Share of slices available."),
    Metric("job/imbalance_seconds", float, "s", _WINDOW, "Time waiting for the slowest rank."),
    Metric("job/slow_seconds", float, "s", _WINDOW, "Time lost to slowdowns."),
    Metric("job/tokens", int, "1", _WINDOW, "Tokens of the steps that were kept."),
    Metric("job/tokens_per_second", float, "1/s", _WINDOW, "Those over the elapsed time."),
    Metric("job/mfu_percent", float, "%", _WINDOW, "Share of the chips' peak, during steps."),
    Metric("job/state", int, "1", ("state",), "1 for the job's state, 0 for the others."),
    Metric("job/seconds_since_last_step", float, "s", (), "Time since a step last started."),
    Metric("job/highest_surviving_step", int, "1", (), "The highest step not rolled back."),
    Metric("job/ideal_step_seconds", float, "s", (), "The configured or estimated step time."),
    Metric("job/unsaved_seconds", float, "s", (), "Step work that no checkpoint holds."),
    Metric("job/goodput_is_upper_bound", int, "1", (), "1 if waits for data were not measured."),
    Metric("job/late_ranks", int, "1", (), "Stragglers that hold the job up now."),
    Metric("job/is_slow", int, "1", (), "1 while a straggler or a slowdown lasts."),
    Metric("job/has_diverged", int, "1", (), "1 while the loss is NaN or infinite."),
    Metric("job/data_warnings", int, "1", (), "Warnings about the job's events."),
    Metric("suite/runs", int, "1", _WINDOW, "Complete runs on main."),
    Metric("suite/incomplete_runs", int, "1", _WINDOW, "Runs with a shard or report missing."),
    Metric("suite/last_seconds", float, "s", _WINDOW, "The newest run's duration."),
    Metric("suite/mean_seconds", float, "s", _WINDOW, "The mean duration."),
    Metric("suite/median_seconds", float, "s", _WINDOW, "The median duration."),
    Metric("suite/p95_seconds", float, "s", _WINDOW, "The 95th percentile of durations."),
    Metric("pipeline/lag_seconds", float, "s", (), "How far reading trails the clock."),
    Metric("pipeline/rejects", int, "1", (), "Rejects so far."),
    Metric("pipeline/seconds_since_last_reject", float, "s", (), "Time since that count rose."),
)}
# Only for Prometheus. A scrape repeats what the bucket holds, however old, so it must say how old.
AGES = {metric.group: metric for metric in (
    Metric("job/snapshot_age_seconds", float, "s", (), "How old the job's figures are."),
    Metric("suite/snapshot_age_seconds", float, "s", (), "How old the flavor's figures are."),
    Metric("pipeline/heartbeat_age_seconds", float, "s", (), "How old the heartbeat is."),
)}
STALE = Metric("pipeline/stale", int, "1", (), "1 if the pipeline is stopped, silent or behind.")
JOB_STALE = Metric("job/stale", int, "1", (), "1 if the job's figures should move, and do not.")
DAMAGED = Metric("bucket/damaged_objects", int, "1", (), "Objects that the scrape could not use.")
FLEET_GOODPUT = Metric("fleet/goodput_percent", float, "%", (), "As the fleet page shows it.")
# Each is that field of `usage` for the last day, but in seconds, as Prometheus wants it.
FLEET_USAGE = {field: Metric(
    f"fleet/{field.replace('hours', 'seconds')}", float, unit, (), words
) for field, unit, words in (
    ("chip_hours", "s", "Of every job, monitored or not."),
    ("lost_chip_hours", "s", "Those that were not productive."),
    ("monitored_percent", "%", "The share of them that trainers told of."),
    ("queued_hours", "s", "Time that jobs waited for their scheduler."),
    ("interruptions", "1", "Failures and preemptions."),
    ("mean_hours_between_interruptions", "s", "Running time for each of those."),
    ("mean_hours_to_recover", "s", "From one of those until the job went on."),
    ("cost", "1", "Dollars, at the prices given."),
    ("lost_cost", "1", "The same for the lost ones."),
)}
HOST_FAILURES = Metric("host/hardware_failures", int, "1", (), "Known to be its own, in a day.")
HOST_IS_BAD = Metric("host/fails_too_often", int, "1", (), "1 if its hours do not explain them.")
JOB_CHIPS = Metric("job/chips", int, "1", ("accelerator_type",), "Absent if it is not known.")
# fmt: on

# The 25 series of a job that the alerts and the fleet dashboard need, by metric and labels.
_ESSENTIAL = {
    *(("job/state", (state,)) for state in State),
    ("job/goodput_percent", ("1h",)),
    ("job/elapsed_seconds", (WHOLE_RUN,)),
    ("job/productive_seconds", (WHOLE_RUN,)),
    # A tick writes only one of the two weights.
    *(("job/weighted_elapsed_seconds", ("1h", weight)) for weight in WEIGHTS),
    *(("job/weighted_productive_seconds", ("1h", weight)) for weight in WEIGHTS),
    ("job/disruptions", ("1d",)),
    ("job/unsaved_seconds", ()),
    ("job/is_slow", ()),
    ("job/has_diverged", ()),
    ("job/badput_seconds", ("1h", Cause.RECOVERY)),
    ("job/badput_seconds", ("1h", Cause.WASTED_PROGRESS)),
    ("job/badput_seconds", ("1h", Cause.STALL)),
    ("job/badput_seconds", ("1h", Cause.DATA_LOADING_SYNC)),
    ("job/badput_seconds", ("1h", Cause.SAVE)),
    ("job/badput_seconds", ("1h", Cause.OTHER)),
    ("job/failure_seconds", ("1d", Reason.PREEMPTED)),
    ("job/failure_seconds", ("1d", Reason.HARDWARE)),
    ("job/failure_seconds", ("1d", "other")),
}
# The label under which the remaining causes, and the remaining reasons, are added up.
_REST = {"job/badput_seconds": Cause.OTHER.value, "job/failure_seconds": "other"}


# With the values of `metric.labels`, in order. A plain tuple, since a scrape makes 150 a job.
Value = tuple[Metric, tuple[str, ...], float]


def note_losses(snapshot: JobSnapshot, written: MonitoringMemory.Written) -> None:
    """Adds the snapshot's causes, custom events and reasons to those that have a series.

    Late events can take a cause out of even the whole run, and its series must then go to zero.
    """
    every = [snapshot.cumulative, *snapshot.windows.values()]
    for field, names in _losses(written).items():
        names[:] = sorted(set(names).union(*(getattr(figures, field) for figures in every)))


def job_values(snapshot: JobSnapshot, written: MonitoringMemory.Written) -> Iterator[Value]:
    """Each loss that was noted has a value in each window, so none keeps a stale one."""
    losses = [(METRICS[f"job/{field}"], field, [*keys]) for field, keys in _losses(written).items()]
    fields = _WITHOUT_DEVIATION if snapshot.settings.skip_step_time_deviation else _WINDOW_FIELDS
    windows = {format_window(seconds): figures for seconds, figures in snapshot.windows.items()}
    for window, figures in {WHOLE_RUN: snapshot.cumulative, **windows}.items():
        yield from _fields(figures, fields, (window,))
        for metric, field, keys in losses:
            seconds = getattr(figures, field)
            for key in keys:
                yield metric, (window, key), seconds.get(key, 0.0)
    # Only the fleet's chart needs these, and each series is billed.
    if "1h" in windows:
        yield from _weighted(windows["1h"], "1h")
    yield from _fields(snapshot, _JOB_FIELDS, ())
    for state in map(str, State):
        yield METRICS["job/state"], (state,), state == snapshot.state
    if snapshot.cumulative.HasField("imbalance_seconds"):
        yield METRICS["job/late_ranks"], (), len(late_now(snapshot))
    yield METRICS["job/is_slow"], (), is_slow(snapshot)
    yield METRICS["job/has_diverged"], (), snapshot.HasField("diverged_since")
    yield METRICS["job/data_warnings"], (), len(snapshot.warnings)
    yield METRICS["job/goodput_is_upper_bound"], (), snapshot.cumulative.goodput_is_upper_bound


def essential_values(values: Iterable[Value]) -> Iterator[Value]:
    """A job's values in few series. Each job has the same ones, so a fleet's sums are right."""
    sums: dict[tuple[str, tuple[str, ...]], float] = {}
    for metric, labels, number in values:
        series = metric.name, labels
        if series not in _ESSENTIAL and metric.name in _REST:
            series = metric.name, (labels[0], _REST[metric.name])
        if series in _ESSENTIAL:
            sums[series] = sums.get(series, 0) + number
    return ((METRICS[name], labels, number) for (name, labels), number in sums.items())


def suite_values(snapshot: SuiteSnapshot) -> Iterator[Value]:
    for seconds, figures in snapshot.windows.items():
        yield from _fields(figures, _SUITE_FIELDS, (format_window(seconds),))


def health_values(health: Health) -> Iterator[Value]:
    yield METRICS["pipeline/lag_seconds"], (), health.lag_seconds
    yield METRICS["pipeline/rejects"], (), health.rejects
    if health.HasField("last_reject_at"):
        seconds = health.as_of - health.last_reject_at
        yield METRICS["pipeline/seconds_since_last_reject"], (), seconds


def _weighted(figures: Figures, window: str) -> Iterator[Value]:
    """The two sides of `Usage.goodput_percent`, so that a query can add them up over a fleet."""
    both = figures.chip_hours, figures.hours_without_chips
    for weight, hours in zip(WEIGHTS, both, strict=True):
        if elapsed := hours.productive + hours.lost + hours.uncharged:
            labels = window, weight
            yield METRICS["job/weighted_elapsed_seconds"], labels, 3_600 * elapsed
            yield METRICS["job/weighted_productive_seconds"], labels, 3_600 * hours.productive
            return


def _losses(written: MonitoringMemory.Written) -> dict[str, MutableSequence[str]]:
    """By the field of Figures that has their seconds."""
    return {
        "badput_seconds": written.causes,
        "custom_badput_seconds": written.custom_events,
        "failure_seconds": written.reasons,
    }


# A field's name, whether it can be absent, and its metric.
_Field = tuple[str, bool, Metric]


def _fields(message: Any, fields: list[_Field], labels: tuple[str, ...]) -> Iterator[Value]:
    for name, is_optional, metric in fields:
        if not is_optional or message.HasField(name):
            yield metric, labels, getattr(message, name)


def _fields_of(kind: Any, group: str, labels: tuple[str, ...]) -> list[_Field]:
    """Those that have a metric of their name, with just those labels."""
    return [
        (field.name, field.has_presence, metric)
        for field in kind.DESCRIPTOR.fields
        if (metric := METRICS.get(f"{group}/{field.name}")) and metric.labels == labels
    ]


_JOB_FIELDS = _fields_of(JobSnapshot, "job", ())
_WINDOW_FIELDS = _fields_of(Figures, "job", _WINDOW)
_WITHOUT_DEVIATION = [each for each in _WINDOW_FIELDS if each[0] != "step_time_deviation_seconds"]
_SUITE_FIELDS = _fields_of(SuiteFigures, "suite", _WINDOW)
