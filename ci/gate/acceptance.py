"""Runs that the gate failed. They are kept as history, and count only once their slowdown lasts."""

from collections.abc import Sequence
from dataclasses import replace

from goodstream.ci.history import History
from goodstream.ci.runs import FailedRun, Run, in_order, with_id
from goodstream.protos.events_pb2 import EventBatch

# A slowdown has landed once this many runs in a row have failed for it, over so long that they are
# not retries of one change.
LANDED_RUNS = 3
LANDED_HOURS = 6


def add_failed_run(
    history: History, events: Sequence[EventBatch.CiShard], slow: frozenset[str]
) -> None:
    """Keeps the run, and accepts the earlier ones whose slowdown it shows to have landed."""
    old = with_id(events[0].run_id, history.failed_runs)
    new = old.joined(events) if old else FailedRun.of(events)
    history.failed_runs = in_order([*history.failed_runs, replace(new, slow=new.slow | slow)])

    accepted_until = max((run.time for run in history.runs), default=0)
    in_a_row = [run for run in history.failed_runs if run.time >= accepted_until]
    for index, run in enumerate(in_a_row):
        if _has_landed(in_a_row[index:]):
            history.failed_runs.remove(run)
            # Shards that are gated one by one may have passed.
            passed = with_id(run.id, history.runs) or run
            accepted = Run(run.id, run.time, run.commit, run.shards | passed.shards)
            history.runs = in_order([*history.runs, accepted])


def _has_landed(runs: Sequence[FailedRun]) -> bool:
    """Whether all that was slow in the first of them has stayed so."""
    first, last = runs[0], runs[-1]
    return (
        len(runs) >= LANDED_RUNS
        and last.time - first.time >= LANDED_HOURS * 3_600
        and all(first.slow <= each.slow for each in runs)
    )
