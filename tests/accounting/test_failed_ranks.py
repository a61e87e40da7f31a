"""Which rank a failure or a hang is put down to, however many report and in whatever order."""

import random

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.protos.events_pb2 import EventBatch
from support.ledgers import OPTIONS, batch, event, heartbeats, on_time, replayed, steps, streamed

TRAINING = [event(1_000, "JOB_START"), *steps(1_010, 0, 100, 1.0), *heartbeats(1_000, 1_600)]
WAIT = "a wait"


def report(seconds, reason, rank, evidence="", is_consequence=False):
    told = EventBatch.Failure(reason=reason, evidence=evidence, is_consequence=is_consequence)
    if rank is not None:
        told.rank, told.local_rank, told.host = rank, rank % 8, f"host-{rank // 8}"
    return event(seconds, "FAILURE", failure=told)


def hang(rank, place, seconds=1_160):
    return report(seconds + rank / 16, "hang", rank, place, is_consequence=place == WAIT)


def who(failure):
    return failure.rank if failure.HasField("rank") else None, failure.host, failure.evidence


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([hang(0, WAIT), hang(9, "read")], (9, "host-1", "read")),
        ([hang(9, "read"), hang(0, WAIT, 1_250)], (9, "host-1", "read")),
        ([hang(0, "read")], (0, "host-0", "read")),
        # All wait, as when the network fails or a host has gone.
        ([hang(0, WAIT)], (None, "", WAIT)),
        ([hang(0, WAIT), *(hang(n, "read") for n in range(8, 16))], (8, "host-1", "read")),
        ([hang(n, "read") for n in range(16)], (None, "", "read")),
        ([hang(n, f"compile {n}") for n in range(16)], (None, "", "compile 0")),
        # Their wait was not known for one.
        ([hang(n, "read" if n == 11 else "step") for n in range(16)], (11, "host-1", "read")),
        # Rank 1 was only slow, and then came to wait too.
        (
            [hang(0, WAIT), hang(1, "save"), hang(2, "read"), hang(1, WAIT, 1_210)],
            (2, "host-0", "read"),
        ),
    ],
)
def test_a_hang_is_that_of_the_rank_which_does_not_wait(reports, expected):
    events = [*TRAINING, *reports]
    stalled = replayed(events, 1_500)
    assert (stalled.last_failure.reason, who(stalled.last_failure)) == ("hang", expected)
    assert streamed(on_time(events), 1_500, tick_seconds=60) == stalled
    # It stays so when the events have left the horizon.
    events += [event(2_000, "JOB_START"), *steps(2_010, 80, 300, 30.0)]
    later = streamed(on_time(events), 11_000, tick_seconds=600)
    assert (later.recent_disruptions[0].reason, who(later.recent_disruptions[0])) == (
        "hang",
        expected,
    )


@pytest.mark.parametrize("others", [WAIT, "step"])
def test_thousands_of_ranks_in_any_order_leave_the_culprit_and_a_small_ledger(others):
    rng = random.Random(0)
    events = [*TRAINING, *(hang(n, "read" if n == 3_001 else others) for n in range(4_096))]
    snapshot = replayed(events, 1_620)
    assert who(snapshot.last_failure) == (3_001, "host-375", "read")
    assert snapshot.last_failure.local_rank == 1
    deliveries = [(at + rng.uniform(0, 200), each) for at, each in on_time(events[-4_096:]) * 2]
    assert streamed(on_time(TRAINING) + deliveries, 1_620, tick_seconds=30) == snapshot
    # A backlog brings them all before their time.
    ledger = Ledger("job", OPTIONS)
    ledger.add(batch(events))
    ledger.tick(1_100)
    assert len(ledger.dump()) < 30_000
    assert ledger.tick(1_620).last_failure == snapshot.last_failure


def test_a_rank_that_died_without_a_word_comes_before_what_the_others_saw_of_it():
    saw = report(1_110, "exception", None, "connection closed by peer", is_consequence=True)
    events = [
        *TRAINING,
        saw,
        report(1_111, "unknown", 9),
        event(1_112, "JOB_END", outcome="FAILED"),
    ]
    assert who(replayed(events, 1_200).last_failure) == (9, "host-1", "")
