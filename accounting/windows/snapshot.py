"""Puts a job's snapshot together from its ledger's state."""

from goodstream.accounting import categories
from goodstream.accounting.cache.pages import Classification
from goodstream.accounting.failures.costs import crash_loop, seconds_by_reason, with_present
from goodstream.accounting.failures.disruptions import disruptions_of
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.rows import HOUR_MS, PER_STEP, SECOND_MS
from goodstream.accounting.runs.owners import owner_at
from goodstream.accounting.runs.run import Life, steps_done
from goodstream.accounting.states import OVER, State
from goodstream.accounting.windows.data_warnings import data_warnings
from goodstream.accounting.windows.figures import (
    add_slice_efficiency,
    median_step_ms,
    to_step_seconds,
)
from goodstream.accounting.windows.tally import Tally, tally_since
from goodstream.common.formatting import format_window
from goodstream.protos.ledger_pb2 import Attempt, LedgerState
from goodstream.protos.limits import MAX_TIME_SECONDS
from goodstream.protos.snapshot_pb2 import DataWarning, Figures, JobSnapshot
from goodstream.protos.versions import SNAPSHOT_VERSION

# The estimated finish goes by the goodput of this long.
_RECENT_MS = HOUR_MS
_NO_STEPS = (
    "No step was recorded, so there is no goodput. Either the job never began to train, or nothing "
    "marks its steps: in a loop of your own, call record_step_start_time."
)


def build_snapshot(
    stored: LedgerState,
    run: Life,
    present: Classification,
    reports: Reports,
    options: AccountOptions,
) -> JobSnapshot:
    timeline, lineage = run.timeline, run.lineage
    as_of_ms, settings, life_ms = stored.as_of_ms, stored.settings, lineage.start_ms
    window_starts, left_out = _windows(stored, life_ms, timeline.archived_until_ms, options)
    newest = lineage.with_steps[-1] if lineage.with_steps else None
    unsaved_ms = max(present.saved_ms, newest.first_step_ms) if newest else as_of_ms
    recent_ms = max(as_of_ms - _RECENT_MS, life_ms) if settings.target_steps else life_ms
    slices_ms = lineage.slices_since_ms()
    edges_ms = sorted(
        {*run.edges_ms, unsaved_ms, recent_ms, slices_ms or life_ms, *window_starts.values()}
    )
    rows = timeline.rows(edges_ms, lineage.kept_below)
    since = tally_since(rows, edges_ms, lineage.kept_below)
    life = since[life_ms]
    ideal_ms = settings.ideal_step_micros / 1000 or median_step_ms(rows, life_ms)
    life_end_ms = life_ms + life.wall_ms + life.by_category[categories.PAUSE]
    records, setbacks = disruptions_of(lineage, life, settings, reports, life_end_ms)
    for record in records:
        record.chips = owner_at(run.rules.tenures, round(record.at * SECOND_MS) - 1).chips
    setbacks = with_present(setbacks, lineage.attempts[-1], present.state, reports, life_end_ms)

    def figures_since(start_ms: int) -> Figures:
        figures = run.figures(since[start_ms], ideal_ms)
        run.charge(figures, since, start_ms)
        figures.failure_seconds.update(seconds_by_reason(setbacks, start_ms))
        if slices_ms is not None and categories.AVAILABLE_SLICES in life.by_category:
            add_slice_efficiency(figures, since[max(start_ms, slices_ms)])
        return figures

    snapshot = JobSnapshot(
        version=SNAPSHOT_VERSION,
        as_of=as_of_ms / SECOND_MS,
        state=present.state.value,
        started_at=life_ms / SECOND_MS,
        cumulative=figures_since(life_ms),
        windows={size: figures_since(start_ms) for size, start_ms in window_starts.items()},
        recent_disruptions=records,
        last_failure=setbacks[-1].failure if setbacks else None,
        warnings=[*data_warnings(stored, lineage, life), *left_out],
        settings=settings,
        has_open_disruption=lineage.attempts[-1].disrupted,
    )
    snapshot.disruptions = snapshot.cumulative.disruptions
    if not run.has_goodput and present.state != State.STARTING:
        snapshot.warnings.add(kind="no_steps", message=_NO_STEPS)
    if len(loop := crash_loop(setbacks, lineage, present.saved_ms)) > 1:
        snapshot.crash_loop.failures, snapshot.crash_loop.since = len(loop), loop[0].failure.at
    if newest:
        _add_progress(snapshot, newest, since[recent_ms])
        snapshot.seconds_since_last_step = (as_of_ms - newest.last_step_ms) / SECOND_MS
        if present.state not in OVER:
            snapshot.unsaved_seconds = since[unsaved_ms].productive_ms / SECOND_MS
    if ideal_ms is not None:
        snapshot.ideal_step_seconds = to_step_seconds(ideal_ms)
        if paces_ms := present.recent_paces_ms:
            deviation_ms = sum(abs(pace_ms - ideal_ms) for pace_ms in paces_ms) / len(paces_ms)
            snapshot.step_time_deviation_seconds = to_step_seconds(deviation_ms)
    return snapshot


def _windows(
    stored: LedgerState, life_ms: int, archived_until_ms: int, options: AccountOptions
) -> tuple[dict[int, int], list[DataWarning]]:
    """Where each window starts, by its size, and a warning for each that cannot be given."""
    settings, longest = stored.settings, max(options.windows_seconds)
    asked = tuple(settings.windows_seconds) or options.windows_seconds
    starts, left_out = {}, []
    for size in () if settings.skip_windows else sorted(asked):
        start_ms = max(stored.as_of_ms - size * SECOND_MS, life_ms)
        if size > longest:
            reason = f"the pipeline's longest is {format_window(longest)}."
        elif life_ms < start_ms < archived_until_ms:
            reason = "the job's history was kept for shorter windows, and does not reach back yet."
        else:
            starts[size] = start_ms
            continue
        message = f"Left out the window {format_window(size)}: {reason}"
        left_out.append(DataWarning(kind="window_too_long", message=message))
    return starts, left_out


def _add_progress(snapshot: JobSnapshot, newest: Attempt, recent: Tally) -> None:
    snapshot.highest_surviving_step = newest.last_step
    snapshot.device_clock = newest.device_clock
    done = steps_done(newest)
    target = snapshot.settings.target_steps
    snapshot.steps_done = min(done, target) if target else done
    is_running = snapshot.state in (State.TRAINING, State.STARTING)
    if is_running and done < target and recent.timed_steps and recent.productive_ms:
        step_ms = PER_STEP * recent.timed_ms / recent.timed_steps
        left_ms = (target - done) * step_ms * recent.wall_ms / recent.productive_ms
        finish_at = snapshot.as_of + left_ms / SECOND_MS
        if finish_at <= MAX_TIME_SECONDS:
            snapshot.estimated_finish_at = round(finish_at, 3)
