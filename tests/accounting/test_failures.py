"""Which report explains a stop, what each reason costs, and the advice that follows."""

import random

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.analysis.advice import advise
from goodstream.protos.events_pb2 import EventBatch
from support.ledgers import (
    OPTIONS,
    batch,
    checkpoint,
    event,
    heartbeats,
    on_time,
    replayed,
    settings,
    span,
    steps,
    streamed,
    written_by,
)


def report(seconds, reason, evidence="", host="", is_consequence=False):
    told = EventBatch.Failure(
        reason=reason, evidence=evidence, host=host, is_consequence=is_consequence
    )
    return event(seconds, "FAILURE", failure=told)


def attempt(start, first=0, count=100, seconds=1.0):
    """Its steps begin ten seconds after its start."""
    return [event(start, "JOB_START"), *steps(start + 10, first, count, seconds)]


def end(seconds, outcome="FAILED"):
    return event(seconds, "JOB_END", outcome=outcome)


@pytest.mark.parametrize(
    ("reports", "reason"),
    [
        ([report(1_105, "data"), report(1_700, "collective_timeout")], "data"),
        ([report(1_100, "preempted"), report(1_110, "checkpoint")], "preempted"),
        # The job trained on for over a minute.
        ([report(1_020, "disk_full"), report(1_110, "killed")], "killed"),
        ([report(1_020, "time_limit"), report(1_110, "killed")], "time_limit"),
        ([report(1_110, "exception", is_consequence=True), report(1_112, "hardware")], "hardware"),
        ([report(1_110, "unknown"), report(1_111, "killed")], "killed"),
        ([report(1_110, "unknown"), report(1_111, "preempted")], "unknown"),
        ([report(1_110, "unknown"), report(1_700, "collective_timeout")], "unknown"),
        ([report(1_160, "hang"), report(1_700, "time_limit")], "hang"),
        ([report(1_160, "hang"), report(1_165, "killed")], "killed"),
        ([report(1_160, "hang"), report(1_700, "out_of_memory")], "out_of_memory"),
        ([report(1_110, "numerics"), report(1_160, "hang"), report(1_700, "killed")], "numerics"),
        ([report(1_160, "hang"), *span("CUSTOM", 1_110, 1_700), report(1_700, "killed")], "killed"),
        ([report(1_160, "hang"), *heartbeats(1_000, 1_600)], "hang"),
        ([report(1_160, "hang"), *heartbeats(1_000, 1_160)], "unknown"),
        ([], "unknown"),
        ([event(1_109, "PREEMPTION")], "preempted"),
        ([end(1_110)], "exception"),
    ],
)
def test_the_cause_is_the_earliest_after_the_last_progress(reports, reason):
    events = [*attempt(1_000), *reports, *attempt(2_000, first=80)]
    snapshot = replayed(events, 2_100)
    assert snapshot.recent_disruptions[0].reason == snapshot.last_failure.reason == reason
    assert streamed(on_time(events), 2_100, tick_seconds=60) == snapshot


def test_a_job_of_slow_steps_that_is_killed_in_one_did_not_hang():
    events = [*attempt(0, count=30, seconds=300), report(8_760, "hang"), report(8_900, "killed")]
    assert replayed([*events, end(8_900)], 9_000).last_failure.reason == "killed"


def test_a_stall_is_a_failure_only_while_it_lasts():
    events = [
        *attempt(1_000),
        report(1_160, "hang", "`read`, data.py:8"),
        *heartbeats(1_000, 1_400),
    ]
    stalled = replayed(events, 1_300)
    assert (stalled.state, stalled.last_failure.at) == ("stalled", 1_109)
    assert stalled.last_failure.evidence == "`read`, data.py:8"
    assert dict(stalled.cumulative.failure_seconds) == {"hang": 191}
    assert not replayed([*events, *steps(1_310, 100, 50)], 1_360).HasField("last_failure")


def test_another_ranks_error_explains_the_first_ranks_stall_and_its_sigterm():
    events = [*attempt(1_000), report(1_110, "hardware", host="b"), *heartbeats(1_000, 1_400)]
    assert replayed(events, 1_300).last_failure.host == "b"
    events += [end(1_400, "PREEMPTED"), *attempt(2_000)]
    assert replayed(events, 2_050).recent_disruptions[0].kind == "failure"


def test_what_a_replaced_process_says_is_its_own():
    old = written_by(1, [*attempt(1_000), report(1_125, "preempted"), end(1_125, "PREEMPTED")])
    new = written_by(2, [*attempt(1_120, first=90), report(1_230, "data"), end(1_230)])
    snapshot = replayed(old + new, 1_300)
    assert snapshot.recent_disruptions[0].reason == "preempted"
    assert snapshot.last_failure.reason == "data"


def test_each_reason_costs_from_its_first_lost_work_to_the_next_step():
    events = [settings(1_000, windows_seconds=[600]), *attempt(1_000), report(1_109, "killed")]
    # It fails again before a step, then trains, and is down at present.
    events += [event(1_500, "JOB_START"), report(1_520, "checkpoint"), end(1_520)]
    events += [*attempt(2_000, first=80), report(2_109, "killed"), end(2_109)]
    snapshot = replayed(events, 2_400)
    # Step 80 began at 1,090. The last attempt's steps run from 2,010 to 2,109.
    run = {"killed": (1_520 - 1_090) + (2_400 - 2_109), "checkpoint": 2_010 - 1_520}
    assert dict(snapshot.cumulative.failure_seconds) == run
    assert dict(snapshot.windows[600].failure_seconds) == {"killed": 291, "checkpoint": 210}
    assert sum(run.values()) + snapshot.cumulative.productive_seconds + 10 == 1_400


def test_order_and_repeats_change_nothing_and_a_flood_of_ranks_leaves_a_small_ledger():
    rng = random.Random(0)
    flood = [report(1_111 + rng.random(), "killed", "x" * 200, f"host-{n}") for n in range(3_000)]
    events = [*attempt(1_000), *flood, report(1_110, "hardware"), *attempt(1_300, first=50)]
    deliveries = [(at + rng.uniform(0, 200), each) for at, each in on_time(events) * 2]
    snapshot = replayed(events, 1_700)
    assert snapshot.recent_disruptions[0].reason == "hardware"
    assert streamed(deliveries, 1_700, tick_seconds=30) == snapshot
    ledger = Ledger("job", OPTIONS)
    ledger.add(batch(events))
    ledger.tick(1_700)
    assert len(ledger.dump()) < 60_000


def failing(*attempts):
    """Each is its first step, and what it reports after 100 more."""
    events = []
    for index, (first, *told) in enumerate(attempts):
        start = 1_000 * (index + 1)
        events += [*attempt(start, first), report(start + 110, *told), end(start + 110)]
    return events


def advice(events, as_of):
    return " ".join(f"{each.action} {each.evidence}" for each in advise(replayed(events, as_of)))


def test_a_failure_that_keeps_coming_with_no_progress_is_called_so():
    loop = failing((0, "preempted"), *[(50, "numerics", f"NaN at {n}") for n in range(3)])
    assert "It has come 3 times in 35m, with no progress in between: num" in advice(loop, 4_210)
    assert "3 times" in advice([*loop, *attempt(5_000, first=50, count=20)], 5_030)
    assert "times" not in advice([*loop, *attempt(5_000, first=50, count=200)], 5_200)
    assert "times" not in advice([*loop, checkpoint("SAVE", 4_100, 1)], 4_210)
    assert "times" not in advice(failing(*[(90 * n, "numerics") for n in range(4)]), 4_210)
    assert "times" not in advice(failing(*[(0, "exception", text) for text in "abc"]), 3_210)
    places = [(0, "exception", f"ValueError (train.py:{line})") for line in (15, 16, 90)]
    assert "times" not in advice(failing(*places), 3_210)


@pytest.mark.parametrize(
    ("told", "is_blamed"),
    [
        (["killed b", "killed a", "numerics b", "killed b"], True),
        (["hardware b", "hardware b"], True),
        (["killed b", "killed b", "killed b"], False),
        (["preempted b", "killed a", "preempted b", "preempted b"], False),
        (["killed b", "killed a", "killed c", "killed b"], False),
    ],
)
def test_a_host_behind_several_failures_is_named(told, is_blamed):
    parts = map(str.split, told)
    events = failing(*[(90 * n, reason, "", host) for n, (reason, host) in enumerate(parts)])
    assert ("Take the host b out" in advice(events, 5_000)) == is_blamed
