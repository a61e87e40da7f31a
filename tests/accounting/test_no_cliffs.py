"""No guess makes a figure jump: a little more time moves it only a little. Times are in seconds."""

import random
from itertools import accumulate, pairwise

import pytest

from support.ledgers import Event, event, replayed, span
from support.seeds import seeds
from support.simulated.host_and_device import HostAndDevice

# No second that is added may move more than so many from one cause to another.
STEEPEST = 8


def figures_of(lengths, loads=(), busy=(), epoch=10**9):
    """Of steps of those lengths, each of which may begin with a load or be timed by the device."""
    times = list(accumulate(lengths, initial=0))
    events = [event(0, "JOB_START"), event(times[-1], "JOB_END", outcome=Event.SUCCEEDED)]
    events += [event(at, "STEP_START", step=n % epoch) for n, at in enumerate(times[:-1])]
    for at, seconds in zip(times, loads, strict=False):
        events += span("DATA_LOADING", at + 0.001, at + 0.001 + seconds)
    for step, seconds in enumerate(busy):
        events.append(event(times[step] + seconds, "STEP_DONE", step=step))
    return replayed(events, times[-1] + 1).cumulative


def assert_smooth(figures_at, values, repeats=1):
    """`repeats` is how many intervals grow with the value."""
    found = [(value, figures_at(value)) for value in values]
    for (shorter, one), (longer, other) in pairwise(found):
        most = STEEPEST * repeats * (longer - shorter) + 0.01
        assert abs(one.productive_seconds - other.productive_seconds) <= most, longer
        for cause in {*one.badput_seconds, *other.badput_seconds}:
            assert abs(one.badput_seconds[cause] - other.badput_seconds[cause]) <= most, longer


def rising(first, last):
    """Each is a fiftieth more than the one before."""
    while first < last:
        yield round(first, 3)
        first *= 1.02


@pytest.mark.parametrize("step", [0.1, 1])
@pytest.mark.parametrize("gap", [20, 58, 61])
def test_a_long_gap_among_quick_steps_is_no_work(step, gap):
    figures = figures_of(([step] * 60 + [step + gap]) * 5 + [step] * 60)
    assert figures.badput_seconds == {"STALL": 5 * gap}


@pytest.mark.parametrize("gap", [58, 61, 600])
def test_a_gap_between_epochs_is_no_rollback(gap):
    figures = figures_of(([1] * 49 + [1 + gap]) * 3 + [1] * 50, epoch=50)
    assert (figures.badput_seconds, figures.disruptions) == ({"STALL": 3 * gap}, 0)


@pytest.mark.parametrize(("dispatch", "read_every"), [(0.2, 20), (0.15, 100)])
def test_a_wait_for_a_host_that_queues_its_steps_slowly_is_work(dispatch, read_every):
    job = HostAndDevice(0, 1, dispatch_seconds=dispatch, read_every=read_every)
    job.start(compile_seconds=0).train(510).finish()
    assert "STALL" not in replayed(job.events, job.now + 1).cumulative.badput_seconds


@pytest.mark.parametrize("seed", seeds(24, quick=2))
def test_stretching_one_gap_a_little_moves_the_figures_a_little(seed):
    chance = random.Random(seed)
    step, place = chance.choice([0.3, 1, 4, 25]), chance.choice([0, 2, 5, 24, 40, 58])
    lengths = [step * chance.uniform(0.97, 1.03) for _ in range(60)]
    shape = ["plain", "in a load", "idle", "beside a load", "busy"][seed % 5]

    def figures_at(gap):
        def with_gap(seconds):
            return [each + gap * (index == place) for index, each in enumerate(seconds)]

        loads = [0.2 * step] * 60 if "load" in shape else []
        busy = [each - 0.002 for each in lengths] if shape in ("idle", "busy") else []
        return figures_of(
            with_gap(lengths),
            with_gap(loads) if shape == "in a load" else loads,
            with_gap(busy) if shape == "busy" else busy,
        )

    assert_smooth(figures_at, rising(0.1 * step, 70 + 2 * step))


@pytest.mark.slow
@pytest.mark.parametrize("in_loads", [1, 0.8, 0.7, 0.4])
def test_so_does_making_all_later_steps_a_little_slower(in_loads):
    def figures_at(more):
        return figures_of([1] * 40 + [1 + more] * 100, [0.1] * 40 + [0.1 + in_loads * more] * 100)

    assert_smooth(figures_at, rising(0.02, 3), repeats=100)


@pytest.mark.slow
@pytest.mark.parametrize(("dispatch", "count"), [(0.002, 20), (0.05, 20), (0.2, 10)])
def test_so_does_making_each_wait_for_queued_steps_a_little_longer(dispatch, count):
    def figures_at(wait):
        return figures_of(([dispatch] * (count - 1) + [dispatch + wait]) * 8 + [dispatch])

    assert_smooth(figures_at, rising(1, 100), repeats=8)
