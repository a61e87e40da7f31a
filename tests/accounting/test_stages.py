"""The stages give a job's figures by themselves. A ledger only saves them from starting afresh."""

from functools import partial

import pytest

from goodstream.accounting.attempts.endings import sequel_at_present
from goodstream.accounting.attempts.split import split_attempts
from goodstream.accounting.events.compact import TIME, compact
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.runs.run import runs_of
from goodstream.accounting.runs.scheduling import ownerships_of
from goodstream.accounting.stages import attempts_to_causes, causes_to_periods
from goodstream.accounting.windows.tally import Rules
from goodstream.protos.ledger_pb2 import Context, LedgerState
from support.ledgers import events_of, on_time, streamed
from support.simulated.simulator import eventful_job


def without_a_ledger(events, as_of):
    job = LedgerState(as_of_ms=round(as_of * 1000))
    events = sorted(each for event in events for each in compact(event, 0))
    logs, _ = split_attempts(events, Context())
    present = partial(sequel_at_present, job, events[-1][TIME])
    classified = list(attempts_to_causes(logs, Context(), present))
    job.attempts.extend(each.attempt for each in classified)
    job.history.state = classified[-1].state
    runs, rows = runs_of(job, job.as_of_ms), [row for each in classified for row in each.rows]
    rules = Rules((), ownerships_of(job), job.settings, diverged=[])
    return causes_to_periods(runs, rows, [], Reports(job, runs), rules, ()).figures(
        runs[0].start_ms
    )


@pytest.mark.parametrize("seed", range(2))
def test_the_stages_alone_give_what_a_ticking_ledger_does(seed):
    job = eventful_job(seed, attempts=2)
    figures = without_a_ledger(events_of(job), job.now)
    assert figures.badput_seconds
    assert figures == streamed(on_time(events_of(job)), job.now, 900).cumulative
