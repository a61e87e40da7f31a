"""Puts a job's snapshot together from its ledger's state."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from goodstream.accounting import categories
from goodstream.accounting.disruptions import recent_disruptions
from goodstream.accounting.figures import figures_of, median_step_ms, to_step_seconds
from goodstream.accounting.lineage import Lineage
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.pages import Classification
from goodstream.accounting.rows import MINUTE_MS, SECOND_MS
from goodstream.accounting.states import State
from goodstream.accounting.tally import Tally, tally_bands
from goodstream.accounting.timeline import Timeline
from goodstream.protos.causes import Cause
from goodstream.protos.formatting import format_duration, format_window
from goodstream.protos.ledger_pb2 import Attempt, LedgerState
from goodstream.protos.snapshot_pb2 import DataWarning, JobSnapshot
from goodstream.protos.versions import SNAPSHOT_VERSION

# Beyond this the default grace period no longer covers the difference.
_MAX_SKEW_MS = MINUTE_MS


def build_snapshot(
    state: LedgerState,
    timeline: Timeline,
    lineage: Lineage,
    present: Classification,
    options: AccountOptions,
) -> JobSnapshot:
    as_of_ms, settings = state.as_of_ms, state.settings
    longest = max(options.windows_seconds)
    asked = tuple(settings.windows_seconds) or options.windows_seconds
    if settings.skip_windows:
        asked = ()
    window_starts = {
        size: max(as_of_ms - size * SECOND_MS, lineage.start_ms)
        for size in asked
        if size <= longest
    }
    newest = lineage.with_steps[-1] if lineage.with_steps else None
    unsaved_ms = max(present.saved_ms, newest.first_step_ms) if newest else as_of_ms
    edges_ms = sorted({lineage.start_ms, unsaved_ms, *window_starts.values()})
    rows = timeline.rows(edges_ms, lineage.kept_below)
    bands = tally_bands(rows, edges_ms, lineage.kept_below)
    since = dict(zip(reversed(edges_ms), accumulate(reversed(bands)), strict=True))
    life = since[lineage.start_ms]

    ideal_ms = settings.ideal_step_micros / 1000 or median_step_ms(rows, lineage.start_ms)
    figures = partial(
        figures_of,
        excluded={*settings.excluded, *options.excluded},
        ideal_step_ms=ideal_ms,
        has_slices=categories.AVAILABLE_SLICES in life.by_category,
    )
    snapshot = JobSnapshot(
        version=SNAPSHOT_VERSION,
        as_of=as_of_ms / SECOND_MS,
        state=present.state.value,
        started_at=lineage.start_ms / SECOND_MS,
        cumulative=figures(life),
        windows={size: figures(since[ms]) for size, ms in window_starts.items()},
        recent_disruptions=recent_disruptions(lineage, life),
        warnings=_data_warnings(state, lineage, life),
        settings=settings,
    )
    snapshot.disruptions = snapshot.cumulative.disruptions
    if newest:
        snapshot.seconds_since_last_step = (as_of_ms - newest.last_step_ms) / SECOND_MS
        snapshot.highest_surviving_step = newest.last_step
        if present.state != State.FINISHED:
            snapshot.unsaved_seconds = since[unsaved_ms].productive_ms / SECOND_MS
    if ideal_ms is not None:
        snapshot.ideal_step_seconds = to_step_seconds(ideal_ms)
        if paces_ms := present.recent_paces_ms:
            deviation_ms = sum(abs(pace_ms - ideal_ms) for pace_ms in paces_ms) / len(paces_ms)
            snapshot.step_time_deviation_seconds = to_step_seconds(deviation_ms)
    if too_long := [format_window(size) for size in sorted(asked) if size > longest]:
        snapshot.warnings.add(
            kind="window_too_long",
            message=f"Left out the window {', '.join(too_long)}: "
            f"the pipeline's longest is {format_window(longest)}.",
        )
    return snapshot


def _data_warnings(state: LedgerState, lineage: Lineage, life: Tally) -> Iterator[DataWarning]:
    if lineage.attempts[0].trigger == Attempt.FIRST_ENTRY:
        yield DataWarning(
            kind="missing_start",
            message="The job's start is missing, so its life is counted from its first event.",
        )
    if lost := life.by_category.get(categories.LOST_EVENTS):
        yield DataWarning(
            kind="lost_events",
            message=f"Events that never arrived: about {lost}. Steps are spread evenly over a gap, "
            "and a span whose end is missing stops at the next step.",
        )
    if unlogged := lineage.unlogged_steps():
        yield DataWarning(
            kind="lost_events",
            message=f"A restart resumed about {unlogged} steps past the last one logged. "
            "If this job ran them, their time shows as an outage.",
        )
    if lineage.is_interleaved():
        yield DataWarning(
            kind="clock_skew",
            message="Step numbers keep going backwards, as when hosts with different clocks log "
            "the same job. Disruptions and wasted steps are overstated.",
        )
    if dropped := life.by_category.get(categories.DROPPED_EVENTS, 0) + state.shed_events:
        yield DataWarning(
            kind="dropped_events",
            message=f"Events dropped to bound memory: {dropped}. "
            f"Time they would have explained may show as step work or {Cause.OTHER}.",
        )
    if state.late_events:
        yield DataWarning(
            kind="late_events",
            message=f"Events ignored because their time was already settled: {state.late_events}. "
            "Repeats are harmless; otherwise use `goodstream replay` on the full log.",
        )
    if abs(state.skew_ms) > _MAX_SKEW_MS:
        yield DataWarning(
            kind="clock_skew",
            message=f"The trainer's clock is {format_duration(abs(state.skew_ms) / SECOND_MS)} "
            f"{'ahead of' if state.skew_ms > 0 else 'behind'} Pub/Sub's, "
            "which shifts its windows and may show as downtime.",
        )
