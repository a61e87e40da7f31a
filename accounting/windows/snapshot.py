"""Puts a job's snapshot together."""

from collections.abc import Callable
from typing import Final, NamedTuple

from goodstream.accounting.categories import PRODUCTIVE
from goodstream.accounting.failures.costs import crash_loop
from goodstream.accounting.rows import HOUR_MS, NEVER_MS, SECOND_MS
from goodstream.accounting.runs.divergence import diverged_stretches
from goodstream.accounting.runs.run import Run
from goodstream.accounting.states import OVER, State
from goodstream.accounting.windows.data_warnings import data_warnings
from goodstream.accounting.windows.figures import mean_step_ms, to_step_seconds
from goodstream.accounting.windows.periods import Periods
from goodstream.accounting.windows.tally import Tally, elapsed_ms, excluded_ms
from goodstream.common.formatting import format_window
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.limits import MAX_TIME_SECONDS
from goodstream.protos.snapshot_pb2 import DataWarning, JobSnapshot
from goodstream.protos.versions import SNAPSHOT_VERSION

# The estimated finish goes by the goodput of this long.
_RECENT_MS = HOUR_MS
# The snapshot repeats these of the run's figures.
_OF_THE_RUN: Final = (
    "imbalance_seconds",
    "slow_seconds",
    "tokens",
    "tokens_per_second",
    "mfu_percent",
)
_NO_STEPS = (
    "No step was recorded, so there is no goodput. Either the job never began to train, or nothing "
    "marks its steps: in a loop of your own, call record_step_start_time."
)


class Starts(NamedTuple):
    """Where the periods begin that a snapshot tells of."""

    # By size, and a warning for each window that cannot be given.
    windows_ms: dict[int, int]
    left_out: list[DataWarning]
    unsaved_ms: int
    recent_ms: int

    @property
    def all_ms(self) -> list[int]:
        return [*self.windows_ms.values(), self.unsaved_ms, self.recent_ms]


def starts_of(
    stored: LedgerState,
    run: Run,
    saved_ms: int,
    windows_seconds: tuple[int, ...],
    can_divide_at: Callable[[int], bool],
) -> Starts:
    """`windows_seconds` are the pipeline's, and `saved_ms` is when the job last saved."""
    as_of_ms, settings, longest = stored.as_of_ms, stored.settings, max(windows_seconds)
    windows_ms, left_out = {}, []
    for size in (
        () if settings.skip_windows else sorted(settings.windows_seconds or windows_seconds)
    ):
        start_ms = as_of_ms - size * SECOND_MS
        if size > longest:
            reason = f"the pipeline's longest is {format_window(longest)}."
        elif not can_divide_at(start_ms):
            reason = "the job's history was kept for shorter windows, and does not reach back yet."
        else:
            windows_ms[size] = start_ms
            continue
        message = f"Left out the window {format_window(size)}: {reason}"
        left_out.append(DataWarning(kind="window_too_long", message=message))
    unsaved_ms = max(saved_ms, run.with_steps[-1].first_step_ms) if run.with_steps else as_of_ms
    recent_ms = as_of_ms - _RECENT_MS if settings.target_steps else run.start_ms
    return Starts(windows_ms, left_out, unsaved_ms, recent_ms)


def build_snapshot(
    stored: LedgerState, periods: Periods, starts: Starts, saved_ms: int, paces_ms: list[float]
) -> JobSnapshot:
    """`paces_ms` are those of the newest steps."""
    run, failures, as_of_ms = periods.run, periods.failures, stored.as_of_ms
    cumulative = periods.figures(run.start_ms)
    snapshot = JobSnapshot(
        version=SNAPSHOT_VERSION,
        as_of=as_of_ms / SECOND_MS,
        state=run.state.value,
        started_at=run.start_ms / SECOND_MS,
        disruptions=cumulative.disruptions,
        cumulative=cumulative,
        windows={size: periods.figures(ms) for size, ms in starts.windows_ms.items()},
        recent_disruptions=failures.disruptions,
        last_failure=failures.costs[-1].failure if failures.costs else None,
        warnings=[*data_warnings(stored, run, periods.tally(run.start_ms)), *starts.left_out],
        settings=stored.settings,
        has_open_disruption=run.attempts[-1].disrupted,
    )
    repeat_figures(snapshot)
    for since_ms, until_ms in diverged_stretches(stored):
        if until_ms == NEVER_MS:
            snapshot.diverged_since = since_ms / SECOND_MS
    if not run.has_goodput and run.state != State.STARTING:
        snapshot.warnings.add(kind="no_steps", message=_NO_STEPS)
    if len(loop := crash_loop(failures.costs, run, saved_ms)) > 1:
        snapshot.crash_loop.failures, snapshot.crash_loop.since = len(loop), loop[0].failure.at
    if run.with_steps:
        _add_progress(snapshot, run, periods.tally(starts.recent_ms))
        snapshot.seconds_since_last_step = (as_of_ms - run.with_steps[-1].last_step_ms) / SECOND_MS
        if run.state not in OVER:
            snapshot.unsaved_seconds = periods.tally(starts.unsaved_ms)[PRODUCTIVE] / SECOND_MS
    if (ideal_ms := periods.ideal_ms) is not None:
        snapshot.ideal_step_seconds = to_step_seconds(ideal_ms)
        if paces_ms:
            deviation_ms = sum(abs(pace_ms - ideal_ms) for pace_ms in paces_ms) / len(paces_ms)
            snapshot.step_time_deviation_seconds = to_step_seconds(deviation_ms)
    return snapshot


def repeat_figures(snapshot: JobSnapshot) -> None:
    for name in _OF_THE_RUN:
        snapshot.ClearField(name)
        if snapshot.cumulative.HasField(name):
            setattr(snapshot, name, getattr(snapshot.cumulative, name))


def _add_progress(snapshot: JobSnapshot, run: Run, recent: Tally) -> None:
    snapshot.highest_surviving_step = run.with_steps[-1].last_step
    snapshot.device_clock = run.has_device_clock
    done, target = run.steps_done, snapshot.settings.target_steps
    snapshot.steps_done = min(done, target) if target else done
    is_running = run.state in (State.TRAINING, State.STARTING)
    step_ms = mean_step_ms(recent)
    if is_running and done < target and step_ms and recent[PRODUCTIVE]:
        wall_ms = elapsed_ms(recent) + excluded_ms(recent)
        left_ms = (target - done) * step_ms * wall_ms / recent[PRODUCTIVE]
        finish_at = snapshot.as_of + left_ms / SECOND_MS
        if finish_at <= MAX_TIME_SECONDS:
            snapshot.estimated_finish_at = round(finish_at, 3)
