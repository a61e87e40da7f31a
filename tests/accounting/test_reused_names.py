"""Windows, periods and totals over all the runs of a name. Times are in seconds."""

import math
import random
from collections import Counter

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from support.ledgers import (
    OPTIONS,
    Event,
    batch,
    checkpoint,
    event,
    events_of,
    on_time,
    replayed,
    settings,
    span,
    steps,
    streamed_ledger,
    warnings,
    written_by,
)
from support.seeds import seeds
from support.simulated.simulator import EPOCH, RECOVERY, WASTED, SimulatedJob

HOUR, DAY = 3_600, 86_400
SUCCESS = {"outcome": Event.SUCCEEDED}
# A run is closed once the next is two hours old. The figures must be the same on both sides.
NEW_RUN_SECONDS = pytest.mark.parametrize("seconds", [HOUR, 5 * HOUR])


def run(start, seconds, first=0, chips=0, **end):
    """Ten-second steps from the start on, and an end if any of its fields is given."""
    events = [event(start, "JOB_START"), settings(start, chips=chips)]
    events += steps(start, first, seconds // 10 + (not end), 10)
    return events + ([event(start + seconds, "JOB_END", **end)] if end else [])


def ticked(events, as_of, options=OPTIONS):
    ledger = Ledger("job", options)
    ledger.add(batch(events))
    snapshot = ledger.tick(as_of)
    return Ledger("job", options, ledger.dump()), snapshot


def hours_of(hours):
    return pytest.approx((hours.total, hours.productive, hours.lost, hours.uncharged))


@NEW_RUN_SECONDS
@pytest.mark.parametrize("outcome", [Event.SUCCEEDED, Event.OUTCOME_UNKNOWN])
def test_each_run_is_judged_by_its_own_steps_and_the_time_between_is_a_pause(seconds, outcome):
    first = run(0, HOUR, chips=8) + run(2 * HOUR, HOUR, first=180, chips=8, outcome=outcome)
    _, snapshot = ticked(first + run(6 * HOUR, seconds, chips=2), 6 * HOUR + seconds)
    day = snapshot.windows[DAY]
    assert day.badput_seconds == {WASTED: HOUR / 2, RECOVERY: HOUR}
    assert (day.elapsed_seconds, day.paused_seconds) == (3 * HOUR + seconds, 3 * HOUR)
    assert (day.disruptions, day.steps_lost, day.failure_seconds) == (1, 180, {"unknown": 5_400})
    new = 2 * seconds / HOUR
    assert hours_of(day.chip_hours) == (24 + new, 12 + new, 12, 0)
    assert (snapshot.cumulative.goodput_percent, snapshot.disruptions) == (100, 0)
    assert [(each.state, each.disruptions) for each in snapshot.earlier_runs] == [("finished", 1)]


@NEW_RUN_SECONDS
def test_a_cancelled_run_leaves_no_outage_and_no_disruption(seconds):
    first = [*run(0, HOUR), event(HOUR, "FAILURE", failure={"reason": "cancelled"})]
    day = replayed(first + run(2 * HOUR, seconds), 2 * HOUR + seconds).windows[DAY]
    assert (day.goodput_percent, day.paused_seconds, day.disruptions) == (100, HOUR, 0)


@NEW_RUN_SECONDS
def test_an_abandoned_runs_outage_stays_for_its_day_and_is_not_charged(seconds):
    first = [*run(0, DAY, chips=4), event(DAY, "JOB_END", outcome=Event.FAILED)]
    ledger, down = ticked(first, 3 * DAY)
    assert down.windows[5 * DAY].goodput_percent == 50
    assert hours_of(down.windows[5 * DAY].chip_hours) == (96, 96, 0, 0)
    assert not any(hour.is_uncharged for hour in ledger.history.hours())

    ledger, snapshot = ticked(first + run(3 * DAY, seconds, chips=1), 3 * DAY + seconds)
    window, new = snapshot.windows[5 * DAY], seconds / HOUR
    assert (window.badput_seconds, window.paused_seconds) == ({RECOVERY: DAY}, DAY)
    assert (window.disruptions, window.failure_seconds) == (1, {"exception": DAY})
    assert hours_of(window.chip_hours) == (96 + new, 96 + new, 0, 96)
    uncharged = [hour for hour in ledger.history.hours() if hour.is_uncharged]
    assert [(hour.start_ms // 1000, hour.owner.chips) for hour in uncharged] == [
        (DAY + n * HOUR, 4) for n in range(24)
    ]


@NEW_RUN_SECONDS
def test_a_run_without_goodput_adds_only_chip_hours(seconds):
    idle = [event(0, "JOB_START"), settings(0, chips=3), event(HOUR, "JOB_END", **SUCCESS)]
    day = replayed(idle + run(HOUR + 1, seconds, chips=1), HOUR + 1 + seconds).windows[DAY]
    assert (day.goodput_percent, day.elapsed_seconds, day.excluded_seconds) == (100, seconds, HOUR)
    assert hours_of(day.chip_hours) == (3 + seconds / HOUR, seconds / HOUR, 0, 0)


def test_nor_does_a_present_run_without_goodput_lower_the_windows():
    idle = [event(HOUR + 1, "JOB_START"), event(3 * HOUR, "JOB_END", outcome=Event.OUTCOME_UNKNOWN)]
    snapshot = replayed(run(0, HOUR, **SUCCESS) + idle, 3 * HOUR)
    assert snapshot.windows[DAY].goodput_percent == 100
    for figures in snapshot.windows[HOUR], snapshot.cumulative:
        assert (figures.HasField("goodput_percent"), figures.elapsed_seconds > 0) == (False, True)


@NEW_RUN_SECONDS
def test_an_earlier_run_that_recorded_no_loads_makes_its_windows_upper_bounds(seconds):
    events = run(0, HOUR, **SUCCESS) + run(2 * HOUR, seconds)
    events += span("DATA_LOADING", 2 * HOUR + 11, 2 * HOUR + 12)
    snapshot = replayed(events, 2 * HOUR + seconds)
    bounds = [each.goodput_is_upper_bound for each in (snapshot.windows[HOUR], snapshot.cumulative)]
    assert (snapshot.windows[DAY].goodput_is_upper_bound, bounds) == (True, [False, False])


def test_a_window_has_few_names_however_many_its_runs_have():
    events = []
    for n in range(40):
        events += run(n * 100, 50, **SUCCESS)
        events += span("CUSTOM", n * 100 + 11, n * 100 + 12, name=f"eval{n}")
    custom = replayed(events, 4_000).windows[DAY].custom_badput_seconds
    assert (len(custom), custom["(other)"], sum(custom.values())) == (33, 8, 40)


@pytest.mark.slow
def test_a_thousand_runs_leave_a_ledger_that_levels_off():
    options, stored, sizes = AccountOptions((DAY,), min_history_seconds=DAY), None, []
    for day in range(4):
        ledger = Ledger("job", options, stored)
        starts = range(day * DAY, (day + 1) * DAY, 240)
        ledger.add(batch([each for start in starts for each in run(start, 30, **SUCCESS)]))
        window = ledger.tick((day + 1) * DAY).windows[DAY]
        ledger.history.note_written(ledger.history.changed_days())
        stored = ledger.dump()
        sizes.append(len(stored))
        assert (window.productive_seconds, window.steps_completed) == (360 * 30, 360 * 3)
    assert sizes[3] < 1.03 * sizes[1]
    assert len(ledger.history.runs()) <= 2 * HOUR / 240 + 2


def test_a_window_that_reaches_runs_which_were_dropped_is_left_out():
    ledger, _ = ticked(run(0, HOUR, **SUCCESS) + run(8 * DAY, 3 * HOUR), 8 * DAY + 3 * HOUR)
    longer = Ledger("job", AccountOptions((DAY, 10 * DAY)), ledger.dump()).tick(ledger.as_of)
    assert (list(longer.windows), warnings(longer)) == ([DAY], ["window_too_long"])
    with pytest.raises(ValueError, match="detailed history begins only at 1970-01-04"):
        ledger.figures(0, DAY)


def test_a_period_inside_an_outage_of_days_is_all_outage():
    ledger, _ = ticked(run(0, HOUR) + run(4 * DAY, 3 * HOUR, first=300), 4 * DAY + 3 * HOUR)
    period = ledger.figures(2 * DAY, 3 * DAY)
    assert (period.HasField("goodput_percent"), period.goodput_percent) == (True, 0)
    assert (period.badput_seconds, period.failure_seconds) == ({RECOVERY: DAY}, {"unknown": DAY})
    assert ledger.figures(2_700, 3_300).badput_seconds == {WASTED: 300}


@NEW_RUN_SECONDS
def test_curves_show_earlier_runs(seconds):
    ledger, _ = ticked(run(0, HOUR, **SUCCESS) + run(2 * HOUR, seconds), 2 * HOUR + seconds)
    first, pause, new, *_ = ledger.curves([DAY], 2 + seconds // HOUR)
    assert (first.stretch.productive_seconds, pause.stretch.paused_seconds) == (HOUR, HOUR)
    assert [each.cumulative.elapsed_seconds for each in (first, pause, new)] == [0, 0, HOUR]
    assert new.windows[DAY].elapsed_seconds == 2 * HOUR


def many_runs(seed):
    """Their events, the present, and the true seconds by cause of each."""
    chance = random.Random(seed)
    events, truths, now = [], [], EPOCH
    for number in range(6):
        job = SimulatedJob(seed=seed, start=now, step_seconds=chance.choice([8, 40]))
        job.loads = chance.random() < 0.5
        job.start().train(chance.choice([40, 400]), save_every=chance.choice([1, 20]))
        if chance.random() < 0.6:
            job.train(7).crash(chance.uniform(20, 3_000)).start(max(job.checkpoints))
        job.train(40).evaluate(chance.uniform(10, 200)).train(chance.choice([30, 200]))
        ending = chance.choice(["succeeded", "succeeded", "library", "cancelled", "failed"])
        own = [settings(now, chips=chance.choice([0, 2, 16]))]
        if number == 5:
            ending = "succeeded"
        if ending in ("cancelled", "failed"):
            reason = {"reason": "cancelled" if ending == "cancelled" else "hardware"}
            own.append(event(job.crash(0).now, "FAILURE", failure=reason))
        if ending != "cancelled":
            outcome = {"library": "OUTCOME_UNKNOWN"}.get(ending, ending.upper())
            own.append(event(job.now, "JOB_END", outcome=outcome))
        events += written_by(number + 1, own + events_of(job))
        truths.append(job.truth() + Counter({RECOVERY: DAY * (ending == "failed")}))
        least = {"library": HOUR, "failed": DAY}.get(ending, 0)
        now = job.now + least + chance.choice([5, 600, 3 * HOUR])
    return events, job.now + 60, truths


LONG_HISTORY = AccountOptions((HOUR, DAY, 9 * DAY))


@pytest.mark.parametrize("seed", seeds(12, quick=2))
def test_a_window_its_hours_and_its_periods_are_what_the_runs_really_did(seed):
    events, as_of, truths = many_runs(seed)
    ledger, snapshot = ticked(events, as_of, LONG_HISTORY)
    window, truth = snapshot.windows[9 * DAY], sum(truths, Counter())
    found = {"productive": window.productive_seconds, **window.badput_seconds}
    assert found == pytest.approx(dict(truth), abs=60)
    for size, figures in snapshot.windows.items():
        period = ledger.figures(as_of - size, math.inf)
        for each in period, figures:
            each.ClearField("step_time_deviation_seconds")
        assert period == figures

    hours = ledger.history.hours()
    for since in range(int(EPOCH) // HOUR * HOUR, int(as_of), 7 * HOUR):
        period, charged = ledger.figures(since, since + 7 * HOUR), Counter()
        own = [hour for hour in hours if since <= hour.start_ms / 1000 < since + 7 * HOUR]
        for hour in own:
            weighted = hour.owner.chips * hour.figures.elapsed_seconds / HOUR
            charged["uncharged" if hour.is_uncharged else "total"] += weighted
        for name in "elapsed_seconds", "productive_seconds", "disruptions":
            total = sum(getattr(hour.figures, name) for hour in own)
            assert getattr(period, name) == pytest.approx(total, abs=0.01)
        for name in "total", "uncharged":
            assert getattr(period.chip_hours, name) == pytest.approx(charged[name], abs=1e-4)


def short_runs(seed):
    """Many runs of every kind and close together, some with no step, and the present."""
    chance = random.Random(seed)
    events, now, last_step = [], EPOCH, 0
    for number in range(1, chance.choice([8, 40])):
        writer = chance.choice([0, number]) if seed % 2 else number
        announced, has_heartbeats = now + chance.choice([0, 3]), seed % 3 == 0
        chips, beat = chance.choice([0, 1, 8]), 30_000_000 * has_heartbeats
        own = [event(now, "JOB_START"), settings(announced, chips=chips, heartbeat_micros=beat)]
        if chance.random() < 0.2:
            own.append(checkpoint("SAVE", now, 2))
        pace, first = chance.choice([2, 9, 60]), chance.choice([0, 0, 0, last_step // 2, last_step])
        count = chance.choice([0, 0, 3, 60, 400])
        now += chance.choice([0, 20])
        for step in range(first, first + count):
            own.append(event(now, "STEP_START", step=step))
            now += pace * chance.uniform(0.9, 1.1)
            if chance.random() < 0.15:
                own += span("CUSTOM", now, now + 1, name=chance.choice("abc"))
                now += 1
        last_step = first + count if count else last_step
        ending = chance.choice([*["SUCCEEDED"] * 2, "OUTCOME_UNKNOWN", "FAILED", "cancel", "kill"])
        now += 1
        if has_heartbeats:
            own.append(event(now + chance.choice([0, 50]), "HEARTBEAT"))
        if ending == "cancel":
            own.append(event(now, "FAILURE", failure={"reason": "cancelled"}))
        elif ending != "kill":
            own.append(event(now, "JOB_END", outcome=ending))
        events += written_by(writer, own)
        now += chance.choices([0.001, 60, 4_000, 11_000, 90_000], [2, 6, 3, 2, 1])[0]
    return events, now


@pytest.mark.parametrize("make", [many_runs, short_runs])
@pytest.mark.parametrize("seed", seeds(12, quick=1))
def test_a_stream_of_runs_equals_their_replay(make, seed):
    events, as_of = make(seed)[:2]
    tick_seconds = random.Random(seed).uniform(900, 5_000)
    live = streamed_ledger(on_time(events), as_of, tick_seconds)
    whole, snapshot = ticked(events, as_of)
    assert live.tick(as_of) == snapshot
    assert live.history.hours() == whole.history.hours()
