"""Runs that the gate failed. They are kept as history, and count only once their slowdown lasts."""

from collections.abc import Sequence
from dataclasses import replace

from goodstream.ci.history import History
from goodstream.ci.runs import FailedRun, Run
from goodstream.protos.events_pb2 import EventBatch

# A slowdown has landed once this many runs in a row have failed for it, over so long that they are
# not retries of one change.
LANDED_RUNS = 3
LANDED_HOURS = 6


def add_failed_run(
    history: History, events: Sequence[EventBatch.CiShard], slow: frozenset[str]
) -> None:
    """Keeps the run, and accepts the earlier ones whose slowdown it shows to have landed."""
    failed = FailedRun(Run.of(events), slow)
    if old := history.failed_runs.get(failed.run.id):
        failed = FailedRun(old.run.joined(events), old.slow | slow)
    history.failed_runs[failed.run.id] = failed

    accepted_until = max((run.time for run in history.runs), default=0)
    in_a_row = [each for each in history.ordered_failures if each.run.time >= accepted_until]
    for index, first in enumerate(in_a_row):
        if _has_landed(in_a_row[index:]):
            run = history.failed_runs.pop(first.run.id).run
            # Shards that are gated one by one may have passed.
            passed = history.runs_by_id.get(run.id, run)
            history.runs_by_id[run.id] = replace(run, shards=run.shards | passed.shards)


def _has_landed(runs: Sequence[FailedRun]) -> bool:
    """Whether all that was slow in the first of them has stayed so."""
    first, last = runs[0], runs[-1]
    return (
        len(runs) >= LANDED_RUNS
        and last.run.time - first.run.time >= LANDED_HOURS * 3_600
        and all(first.slow <= each.slow for each in runs)
    )
