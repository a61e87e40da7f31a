"""Which ranks are named, and what they cost, against the simulated job's own clock."""

import random

import pytest

from goodstream.accounting.events.gathered import gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.recompute import recompute
from goodstream.common.validate import check_event
from support.ledgers import OPTIONS, Event, batch, on_time, replayed, streamed_ledger
from support.simulated.ranks import RankedJob, only
from support.simulated.simulator import EPOCH


def snapshot_of(job):
    return replayed(job.events, job.now)


def named(snapshot):
    return [(each.rank, each.host, each.phase) for each in snapshot.stragglers]


@pytest.mark.parametrize("phase", ["compute", "data"])
@pytest.mark.parametrize("ranks", [2, 4, 64])
def test_a_slow_rank_is_named_with_its_phase_its_start_and_its_cost(ranks, phase):
    healthy = RankedJob(ranks).train(400).finish()
    job = RankedJob(ranks).train(200)
    began = job.now
    snapshot = snapshot_of(job.train(200, **{phase: only(1)}).finish())
    assert named(snapshot) == [(1, "host-0", phase)]
    (straggler,) = snapshot.stragglers
    assert straggler.since == pytest.approx(began, abs=60)
    assert straggler.until == pytest.approx(job.now, abs=2)
    assert straggler.lost_seconds == pytest.approx(job.now - healthy.now, rel=0.05)
    assert straggler.excess_percent == pytest.approx(55, abs=8)
    assert snapshot.imbalance_seconds == pytest.approx(job.waited, rel=0.05)
    assert snapshot.cumulative.goodput_percent > 99


def test_a_straggler_has_no_end_while_it_lasts_even_if_its_next_summary_is_still_to_come():
    job = RankedJob(4).train(200, only(1))
    newest = [each for each in job.events if each.rank_times.ranks == [1]][-1]
    for events in job.events, [each for each in job.events if each is not newest]:
        assert not replayed(events, job.now).stragglers[0].HasField("until")
    assert snapshot_of(job.train(200)).stragglers[0].HasField("until")


@pytest.mark.parametrize("ranks", [16, 64])
def test_a_host_of_slow_ranks_shares_one_cost(ranks):
    healthy, job = (RankedJob(ranks, ranks_a_host=8) for _ in range(2))
    snapshot = snapshot_of(job.train(100, only(*range(8, 16))).finish())
    assert sorted(named(snapshot)) == [(rank, "host-1", "compute") for rank in range(8, 16)]
    lost = sum(each.lost_seconds for each in snapshot.stragglers)
    assert lost == pytest.approx(job.now - healthy.train(100).now, rel=0.05)


def test_a_loader_that_stalls_now_and_then_is_named():
    job = RankedJob(4)
    job.train(600, data=lambda rank: 2 * (rank == 3 and job.step % 8 == 0))
    snapshot = snapshot_of(job.finish())
    assert named(snapshot) == [(3, "host-1", "data")]
    assert snapshot.stragglers[0].lost_seconds == pytest.approx(150, rel=0.1)


def test_steps_longer_than_a_period_name_a_rank_too():
    job = RankedJob(4).train(30, only(2, seconds=40), seconds=100).finish()
    assert named(snapshot_of(job)) == [(2, "host-1", "compute")]


@pytest.mark.parametrize("seconds", [0.9, 20, 100])
@pytest.mark.parametrize("ranks", [2, 8])
def test_uneven_work_that_moves_names_nobody_and_has_its_cost(ranks, seconds):
    job = RankedJob(ranks)
    job.train(600, lambda rank: seconds * job.random.expovariate(3), seconds=seconds)
    snapshot = snapshot_of(job.finish())
    assert not snapshot.stragglers
    assert snapshot.imbalance_seconds == pytest.approx(job.waited, rel=0.1)


@pytest.mark.parametrize("order", [1, -1])
def test_times_that_the_loop_gives_replace_those_that_were_measured(order):
    given, measured = (RankedJob(4).train(100, only(rank)).finish() for rank in (1, 2))
    for each in given.events:
        if each.kind == Event.RANK_TIMES:
            each.rank_times.are_given = True
    events = [*given.events, *measured.events][::order]
    (found,), (expected,) = replayed(events, given.now).stragglers, snapshot_of(given).stragglers
    assert (found.rank, found.lost_seconds) == (1, expected.lost_seconds)


def test_a_whole_stage_that_is_late_names_nobody_and_is_counted():
    job = RankedJob(16).train(100, only(12, 13, 14, 15)).finish()
    snapshot = snapshot_of(job)
    assert (list(snapshot.stragglers), snapshot.ranks_late_together) == ([], 4)
    assert snapshot.imbalance_seconds == pytest.approx(job.waited, rel=0.01)


def test_one_rank_has_no_imbalance_and_a_new_run_has_its_own_stragglers():
    assert not snapshot_of(RankedJob(1).train(100).finish()).HasField("imbalance_seconds")
    first = RankedJob(4).train(100, only(1)).finish()
    second = RankedJob(4, start=first.now + 600).train(100).finish()
    snapshot = replayed(first.events + second.events, second.now)
    assert not snapshot.stragglers
    assert snapshot.imbalance_seconds < 2
    assert [each.rank for each in snapshot.windows[3_600].straggler_costs] == [1]


def test_a_stream_in_any_order_with_repeats_equals_a_replay():
    job = RankedJob(4).train(300, seconds=10).train(500, only(2, seconds=4), seconds=10)
    job.restart(20, 790).train(300, data=only(0, seconds=3), seconds=10).train(400, seconds=10)
    job.finish()
    chance = random.Random(0)
    deliveries = [
        (seconds + chance.uniform(0, 900), each)
        for seconds, each in on_time(job.events)
        for _ in range(chance.choice([1, 1, 2]))
    ]
    live = streamed_ledger(deliveries, job.now + 1_000, tick_seconds=600)
    snapshot = live.tick(job.now + 1_000)
    events = gather(("job", each) for each in job.events).values()
    ledger, expected = recompute("job", events, job.now + 1_000, OPTIONS)
    assert named(snapshot) == [(2, "host-1", "compute"), (0, "host-0", "data")]
    assert snapshot == expected
    assert live.history.hours() == ledger.history.hours()
    assert live.rank_picture() == ledger.rank_picture()
    assert len(live.rank_picture()) <= 120


def test_a_summary_that_comes_after_its_period_is_final_asks_for_a_recount():
    job, ledger = RankedJob(2).train(200, seconds=60), Ledger("job", OPTIONS)
    first = next(each for each in job.events if each.kind == Event.RANK_TIMES)
    ledger.add(batch([each for each in job.events if each is not first]))
    ledger.tick(job.now)
    assert ledger.late_events == (0, [])
    ledger.add(batch([first]))
    ledger.tick(job.now)
    assert ledger.late_events == (1, [EPOCH * 1_000])


@pytest.mark.slow
def test_thousands_of_ranks_send_few_summaries_and_keep_little():
    job = RankedJob(4_096, ranks_a_host=8).train(150, only(4_000, seconds=5), seconds=10).finish()
    summaries = [each for each in job.events if each.kind == Event.RANK_TIMES]
    assert len(summaries) / (job.now - EPOCH) < 20
    live = streamed_ledger(on_time(job.events), job.now, tick_seconds=300)
    assert named(live.tick(job.now)) == [(4_000, "host-500", "compute")]
    assert live.late_events == (0, [])
    assert len(live.dump()) < 1_000_000


@pytest.mark.parametrize(
    ("field", "values", "words"),
    [
        ("hosts", [], "differ in length"),
        ("sample_micros", [1], "differ in length"),
        ("ranks", [-1], "a rank must be"),
        ("steps", [0], "number of steps"),
        ("own_micros", [-5], "a rank's time"),
    ],
)
def test_a_summary_that_makes_no_sense_is_refused(field, values, words):
    summary = RankedJob(2).train(5).finish().events[-2]
    check_event(summary)
    getattr(summary.rank_times, field)[:] = values
    with pytest.raises(ValueError, match=words):
        check_event(summary)
