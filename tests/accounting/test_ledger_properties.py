"""What holds for any job, however its events arrive."""

import random
from functools import lru_cache

import pytest

from goodstream.accounting.ledger import Ledger
from support.ledgers import (
    OPTIONS,
    Event,
    batch,
    checkpoint,
    event,
    events_of,
    on_time,
    replayed,
    streamed,
)
from support.seeds import seeds
from support.simulated.host_and_device import eventful_host_and_device
from support.simulated.simulator import EPOCH, SimulatedJob, eventful_job

HOUR = 3600
SEEDS = seeds(12, quick=1)


def assert_true_to(job, snapshot, points=0.25):
    assert snapshot.disruptions == job.disruptions
    for window, figures in [(None, snapshot.cumulative), *snapshot.windows.items()]:
        truth = job.truth(window)
        found = {"productive": figures.productive_seconds, **figures.badput_seconds}
        assert figures.elapsed_seconds == pytest.approx(truth.total(), abs=0.05)
        for label in {*truth, *found}:
            error = 100 * abs(found.get(label, 0) - truth[label]) / truth.total()
            assert error <= points, (window, label)


@lru_cache(1)
def chaos(seed):
    """Events that no sane trainer would write: any kind at any time, many in one millisecond."""
    chance = random.Random(seed)
    events, now, step = [event(EPOCH, "JOB_START")], EPOCH, 0
    pairs = ["CUSTOM", "TPU_INIT", "TRAINING_PREP", "DATA_LOADING", "DATA_LOADING"]
    while now < EPOCH + 4 * HOUR:
        now += chance.choices([0, 0.001, 3, 11, 90, 900], [20, 5, 50, 20, 1, 0.1])[0]
        what = chance.choices(["step", "pair", "save", "rare"], [70, 20, 3, 0.7])[0]
        if what == "step":
            step = max(step + chance.choices([1, 0, 5, -40], [97, 1, 1, 0.2])[0], 0)
            events.append(event(now, "STEP_START", step=step))
        elif what == "pair":
            kind = f"{chance.choice(pairs)}_{chance.choice(['START', 'END', 'END'])}"
            events.append(event(now, kind, name=chance.choice("ab")))
        elif what == "save":
            events.append(
                checkpoint(chance.choice(["SAVE", "RESTORE"]), now, chance.uniform(0, 90))
            )
        else:
            kind = chance.choice(
                ["JOB_START", "JOB_START", "JOB_END", "PREEMPTION", "DROPPED", "SLICE_COUNTS"]
                + [f"ELASTIC_{a}_{b}" for a in ("WAIT", "REINIT") for b in ("START", "END")]
            )
            slices = {"active": chance.randint(0, 4), "available": 4, "total": 4}
            outcome = chance.choice([Event.OUTCOME_UNKNOWN, Event.FAILED, Event.SUCCEEDED])
            events.append(event(now, kind, count=3, slices=slices, outcome=outcome))
    return events, now + chance.choice([0, 100, 5000])


@lru_cache(1)
def measured_chaos(seed):
    """Bursts, results, compilations, epochs and several writers, in no sane order."""
    chance = random.Random(seed)
    writers = chance.choice([[0], [1], [1, 2, 3], [0, 1, 2]])
    writer, results = writers[0], chance.choice([0, 0.3, 1])
    events, now, step = [event(EPOCH, "JOB_START", start_id=writer)], EPOCH, 0

    def log(kind, later=0, **fields):
        by = writer if chance.random() < 0.97 else chance.choice(writers)
        events.append(event(now + later, kind, start_id=by, **fields))

    while now < EPOCH + 3.5 * HOUR:
        pace = chance.choice([0, 0.002, 0.002, 0.002, 0.2, 3, 3])
        load, lag = chance.choice([0, 0, 0.0004, 0.1, 5]), chance.choice([0, 0.001, 2, 40])
        for _ in range(chance.choice([1, 3, 9, 9, 30, 70])):
            log("STEP_START", step=step)
            if load:
                log("DATA_LOADING_START", 0.001)
                log("DATA_LOADING_END", load)
            if chance.random() < results:
                log("STEP_DONE", lag + load, step=step)
                if load and chance.random() < 0.5:
                    log("STEP_DISPATCHED", load, step=step)
            step, now = step + 1, now + pace + load
        now += chance.choices([0, 1, 30, 100, 700], [20, 20, 50, 10, 1])[0]
        what = chance.choices(["", "epoch", "back", "span", "run"], [70, 4, 1, 20, 5])[0]
        if what in ("epoch", "back"):
            step = 0 if what == "epoch" else max(step - 20, 0)
        elif what == "span":
            micros, name = chance.randrange(50 * 10**6), chance.choice(["", "f"])
            kind = chance.choice(
                ["COMPILATION", "DATA_WAIT", "CHECKPOINT_SAVE", "CHECKPOINT_RESTORE"]
            )
            log(kind, duration_micros=micros, checkpoint={"blocking_micros": micros}, name=name)
            log(chance.choice(["CUSTOM_START", "CUSTOM_END", "CUSTOM_END", "TRAINING_PREP_END"]))
        elif what == "run":
            outcome = chance.choice(Event.Outcome.values())
            if chance.random() < 0.6:
                log("JOB_END", chance.choice([0, 10]), outcome=outcome, target_steps=500)
            if chance.random() < 0.3:
                log("FAILURE", chance.choice([-200, 0, 5]), failure={"reason": "cancelled"})
            if chance.random() < 0.2:
                events.append(event(now + chance.choice([0, 15]), "CLOSE"))
            writer = chance.choice(writers)
            for _ in range(chance.choice([1, 1, 3])):
                log("JOB_START", chance.choice([0, 0.1, 20]), process={"host": f"h{writer}"})
    return events, now + chance.choice([100, 5000])


@lru_cache(1)
def host_ahead(seed):
    job = eventful_host_and_device(seed, measured=False)
    return job.events, job.now + 1


@lru_cache(1)
def device_clock(seed):
    job = eventful_host_and_device(seed, measured=True)
    return job.events, job.now + 1


@lru_cache(1)
def simulated(seed):
    job = eventful_job(seed)
    return events_of(job), job.now


KINDS_OF_JOB = [simulated, chaos, host_ahead, device_clock, measured_chaos]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_cause_in_every_window_matches_what_the_job_really_did(seed):
    job = eventful_job(seed)
    assert_true_to(job, replayed(events_of(job), job.now))


@pytest.mark.parametrize("make", KINDS_OF_JOB)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_categories_add_up_to_the_wall_time(make, seed):
    events, as_of = make(seed)
    snapshot = replayed([*events, event(as_of - 0.5, "JOB_START")], as_of)
    first_start = min(run.started_at for run in (*snapshot.earlier_runs, snapshot))
    periods = [(as_of - snapshot.started_at, snapshot.cumulative), *snapshot.windows.items()]
    for window, figures in periods:
        classified = figures.productive_seconds + sum(figures.badput_seconds.values())
        assert classified == pytest.approx(figures.elapsed_seconds, abs=1e-6)
        wall = min(window, as_of - first_start)
        outside = figures.paused_seconds + figures.excluded_seconds
        assert classified + outside == pytest.approx(wall, abs=0.01)
        assert min(figures.badput_seconds.values(), default=1) > 0


@pytest.mark.parametrize("make", KINDS_OF_JOB)
@pytest.mark.parametrize("seed", SEEDS)
def test_ticking_saving_and_loading_at_any_point_changes_nothing(make, seed):
    events, as_of = make(seed)
    tick_seconds = random.Random(seed).uniform(45, 400)
    assert streamed(on_time(events), as_of, tick_seconds) == replayed(events, as_of)


@pytest.mark.parametrize("make", KINDS_OF_JOB)
@pytest.mark.parametrize("seed", SEEDS[:5])
def test_reordering_within_the_horizon_changes_nothing(make, seed):
    events, as_of = make(seed)
    chance = random.Random(seed)
    delayed = [(at + chance.choice([0, 30, 600, 1.9 * HOUR]), e) for at, e in on_time(events)]
    assert streamed(delayed, as_of, 900) == replayed(events, as_of)


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_duplicates_change_no_figure_however_late(seed):
    events, as_of = simulated(seed)
    chance = random.Random(seed)
    repeats = [(chance.uniform(at, as_of), e) for at, e in on_time(events) if chance.random() < 0.3]
    snapshot = streamed(on_time(events) + repeats, as_of, 900)
    assert [warning.kind for warning in snapshot.warnings] == ["late_events"]
    snapshot.ClearField("warnings")
    assert snapshot == replayed(events, as_of)


@pytest.mark.parametrize("make", [host_ahead, device_clock, measured_chaos])
@pytest.mark.parametrize("seed", SEEDS[:5])
def test_order_and_repeats_change_nothing(make, seed):
    events, as_of = make(seed)
    chance = random.Random(seed)
    jumbled = events + chance.sample(events, len(events) // 3)
    chance.shuffle(jumbled)
    assert replayed(jumbled, as_of) == replayed(events, as_of)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_the_devices_clock_every_cause_matches_what_the_device_did(seed):
    job = eventful_host_and_device(seed, measured=True)
    snapshot = replayed(job.events, job.now + 0.001)
    assert_true_to(job, snapshot, points=0.5)
    assert snapshot.cumulative.step_seconds == pytest.approx(job.step_seconds, rel=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_without_it_goodput_is_close_however_far_the_host_runs_ahead(seed):
    job = eventful_host_and_device(seed, measured=False)
    run, truth = replayed(job.events, job.now + 0.001).cumulative, job.truth()
    assert run.goodput_percent == pytest.approx(100 * truth["productive"] / truth.total(), abs=2)
    assert run.step_seconds == pytest.approx(job.step_seconds, rel=0.05)
    assert run.disruptions == job.disruptions


@pytest.mark.parametrize("cut_off", [0.5 * HOUR, 3 * HOUR])
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_trainer_that_was_only_cut_off_ends_with_the_same_answer(seed, cut_off):
    events, as_of = simulated(seed)
    lost_at = random.Random(seed).uniform(EPOCH, as_of - cut_off)
    heard_at = lost_at + cut_off
    deliveries = [(heard_at if lost_at < at < heard_at else at, e) for at, e in on_time(events)]
    assert streamed(deliveries, as_of) == replayed(events, as_of)


def test_a_rollback_reaches_beyond_the_longest_window():
    job = SimulatedJob(step_seconds=120).start(compile_seconds=600).train(500).save()
    job.train(5200).crash(900).start(resume=500, compile_seconds=600).train(60)
    assert_true_to(job, streamed(on_time(events_of(job)), job.now, 6 * HOUR), points=0.05)


@pytest.mark.slow
def test_state_levels_off_after_the_longest_window():
    job = SimulatedJob(step_seconds=30).start()
    sizes, stored = [], None
    for _ in range(12):
        job.train(2880, save_every=200)
        ledger = Ledger("job", OPTIONS, stored)
        ledger.add(batch(events_of(job)))
        job.entries.clear()
        snapshot, stored = ledger.tick(job.now), ledger.dump()
        sizes.append(len(stored))
    assert sizes[5] > 2 * sizes[0]
    assert sizes[11] < 1.03 * sizes[5]
    assert_true_to(job, snapshot)


@pytest.mark.slow
def test_a_job_that_restarts_for_weeks_keeps_its_figures_and_a_bounded_state():
    job = SimulatedJob(step_seconds=60).start(compile_seconds=0)
    sizes, stored = [], None
    for _ in range(14):
        for _ in range(100):
            job.train(20).save().train(5).crash(100).start(job.step - 5, compile_seconds=0)
        job.train(10)
        ledger = Ledger("job", OPTIONS, stored)
        ledger.add(batch(events_of(job)))
        job.entries.clear()
        snapshot = ledger.tick(job.now)
        # As the pipeline does. Totals stay in the ledger until they are in the bucket.
        ledger.history.note_written(ledger.history.changed_days())
        stored = ledger.dump()
        sizes.append(len(stored))
    assert sizes[13] < 1.03 * sizes[7]
    assert_true_to(job, snapshot)
    assert len(snapshot.recent_disruptions) == 100
    assert {record.steps_lost for record in snapshot.recent_disruptions} == {5}
    assert snapshot.cumulative.steps_lost == 1400 * 5
