"""Coarsens and forgets what no event can change any more, so that a ledger's size levels off."""

from goodstream.accounting.cache.history import History
from goodstream.accounting.cache.timeline import Timeline, hour_of
from goodstream.accounting.failures.disruptions import MAX_RECORDS
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.rows import DAY_MS
from goodstream.accounting.runs.divergence import forget_loss_changes
from goodstream.accounting.runs.owners import forget_owners, forget_owners_before
from goodstream.accounting.runs.run import Run, kept_in_all
from goodstream.protos.ledger_pb2 import LedgerState

# So many of the newest processes are remembered.
MAX_WRITERS = 64
# Of the attempts that have left the longest window, only so many can still be rolled back.
_MAX_OLD_ATTEMPTS = 500
# A rollback changes the totals of this long at most.
_OPEN_MS = 90 * DAY_MS


def settle(
    state: LedgerState,
    timeline: Timeline,
    history: History,
    runs: list[Run],
    reports: Reports,
    horizon_ms: int,
    history_ms: int,
) -> list[Run]:
    """Returns the runs that are left. Rows stay in detail for `history_ms`."""
    run, segment = runs[-1], state.segments[0]
    if run.is_certain and state.late_ms < run.start_ms:
        state.ignored_events = 0
    if run.is_certain and state.shed_ms < run.start_ms:
        state.shed_events = 0
    settled_ms = hour_of(min(horizon_ms, segment.start_ms))
    detailed_ms = hour_of(settled_ms - history_ms)

    history.drop_runs_before(detailed_ms)
    if count := sum(each.is_certain and each.start_ms <= segment.start_ms for each in runs[1:]):
        history.close_runs(runs[:count], reports, detailed_ms)
        forget_owners_before(state, runs[count].start_ms)
        del state.attempts[: sum(len(each.attempts) for each in runs[:count])]
        runs = runs[count:]
    kept_below, changes_ms = kept_in_all(runs), history.rules().changes_ms
    cuts_ms = sorted(changes_ms + [ms for r in runs[:-1] for ms in (r.heard_ms, r.next_ms)])
    timeline.settle(settled_ms, detailed_ms, kept_below, cuts_ms)

    # The first attempt dates the run, and the first with steps says what "from scratch" is.
    old = [a for a in run.with_steps[1:-_MAX_OLD_ATTEMPTS] if a.stopped_ms < detailed_ms - DAY_MS]
    # Attempts that are forgotten can no longer judge their hours.
    old_until_ms = max((attempt.stopped_ms + DAY_MS for attempt in old), default=0)
    history.close_days(max(old_until_ms, segment.start_ms - _OPEN_MS), runs, reports)
    forget_owners(state, horizon_ms)
    forget_loss_changes(state, max(runs[0].start_ms, old_until_ms))
    _forget_heartbeats(state)
    if forgotten := {attempt.number for attempt in old}:
        timeline.fix_fate({run.with_steps[0].number, *forgotten}, kept_below, cuts_ms)
    forgotten.update(
        attempt.number
        for attempt in run.attempts[1 : -MAX_RECORDS - 1]
        if not (attempt.HasField("first_step") or attempt.may_end_run)
        and attempt.number < segment.context.attempt
    )
    if not forgotten:
        return runs
    for index in reversed(range(len(state.attempts))):
        if state.attempts[index].number in forgotten:
            del state.attempts[index]
    return history.runs()


def _forget_heartbeats(state: LedgerState) -> None:
    kept_ms = state.heartbeats_ms
    if len(kept_ms) > MAX_WRITERS:
        last_of_runs = {each.writer for each in state.attempts if each.may_end_run}
        for writer in sorted(kept_ms, key=kept_ms.__getitem__)[:-MAX_WRITERS]:
            if writer not in last_of_runs:
                del kept_ms[writer]
