import itertools

import pytest

from goodstream.trainers.delivery.event_queue import MAX_ENTRIES, EventQueue
from goodstream.trainers.events import Event

SECOND = 1_000_000


def after_shedding(entries):
    """What is left when the entries pile up, with nothing sent."""
    queue = EventQueue()
    for entry in entries:
        queue.entries.append(entry)
        queue.shed()
        assert len(queue.entries) <= MAX_ENTRIES
    *kept, (kind, _, report) = itertools.chain(*queue.undelivered())
    assert kind == Event.DROPPED
    assert len(kept) + report.count == len(entries)
    return kept


def steps_with_loads(steps, start_micros):
    entries = []
    for index, step in enumerate(steps):
        micros = start_micros + index * 10_000
        entries += [
            (Event.DATA_LOADING_START, micros, 0),
            (Event.DATA_LOADING_END, micros + 100, 0),
            (Event.STEP_START, micros + 200, step),
        ]
    return entries


def times(entries, kind):
    return [micros for entry_kind, micros, _ in entries if entry_kind == kind]


def test_thinning_keeps_what_the_accounting_needs():
    stall = [(Event.DATA_LOADING_START, 201 * SECOND, 0), (Event.DATA_LOADING_END, 290 * SECOND, 0)]
    save = (Event.CHECKPOINT_SAVE, 501 * SECOND, Event(kind=Event.CHECKPOINT_SAVE))
    kept = after_shedding(
        [
            (Event.JOB_START, 0, 0),
            *steps_with_loads(range(20_000), SECOND),
            *stall,
            *steps_with_loads(range(20_000, 40_000), 300 * SECOND),
            save,
            # A rollback in place, with no new start.
            *steps_with_loads(range(30_000, 50_000), 510 * SECOND),
        ]
    )

    assert kept[0][0] == Event.JOB_START
    assert all(entry in kept for entry in [*stall, save])
    steps = [step for kind, _, step in kept if kind == Event.STEP_START]
    assert steps[:26] == list(range(26))
    assert {(19_999, 20_000), (39_999, 30_000)} <= set(itertools.pairwise(steps))
    # The beginning of the outage is no coarser than its end.
    assert max(after - before for before, after in itertools.pairwise(steps)) <= 25


@pytest.mark.slow
def test_loads_are_shed_in_pairs_wherever_the_limit_falls():
    for offset in range(3):
        padding = [(Event.HEARTBEAT, 0, 0)] * offset
        kept = after_shedding(padding + steps_with_loads(range(MAX_ENTRIES // 2), SECOND))
        starts = times(kept, Event.DATA_LOADING_START)
        assert starts
        assert [micros + 100 for micros in starts] == times(kept, Event.DATA_LOADING_END)


def test_a_flood_of_spans_goes_before_the_jobs_start_and_an_open_span():
    entries = [(Event.JOB_START, 0, 0), (Event.CUSTOM_START, 1, Event(name="open"))]
    named = Event(name="eval")
    for index in range(1, MAX_ENTRIES):
        entries += [(Event.CUSTOM_START, 10 * index, named), (Event.CUSTOM_END, 10 * index, named)]
    kept = after_shedding(entries)
    assert kept[:2] == entries[:2]
    assert times(kept[2:], Event.CUSTOM_START) == times(kept, Event.CUSTOM_END)


def test_even_job_starts_are_bounded():
    entries = [(Event.JOB_START, micros, 0) for micros in range(MAX_ENTRIES + 1)]
    assert after_shedding(entries)[-1] == entries[-1]


def test_a_batch_stays_until_it_is_confirmed_and_comes_back_only_while_it_is_kept():
    queue, start = EventQueue(), (Event.JOB_START, 1, 0)
    steps = [(Event.STEP_START, step, step) for step in range(4)]
    for entries, keep_seconds in ([steps[0]], 0), ([start, steps[1]], 3_600):
        queue.entries += entries
        assert queue.next_batch() == entries
        queue.confirm(keep_seconds)
    queue.entries.append(steps[2])
    assert queue.next_batch() == [steps[2]]
    queue.entries.append(steps[3])
    assert queue.next_batch() == [steps[2]]
    queue.rewind(except_kinds={Event.JOB_START})
    assert (queue.batch_count(), queue.next_batch()) == (1, steps[1:])
