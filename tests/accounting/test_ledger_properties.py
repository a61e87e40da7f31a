"""What holds for any job, however its events arrive."""

import random

import pytest

from goodstream.accounting.ledger import Ledger
from support.ledgers import (
    OPTIONS,
    batch,
    event,
    events_of,
    on_time,
    replayed,
    streamed,
)
from support.seeds import seeds
from support.simulated.any_job import (
    KINDS_OF_JOB,
    chaos_with_ranks,
    device_clock,
    host_ahead,
    measured_chaos,
    simulated,
)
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


@pytest.mark.parametrize("seed", SEEDS)
def test_every_cause_in_every_window_matches_what_the_job_really_did(seed):
    job = eventful_job(seed)
    assert_true_to(job, replayed(events_of(job), job.now))


@pytest.mark.parametrize("make", [*KINDS_OF_JOB, chaos_with_ranks])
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


@pytest.mark.parametrize("make", [*KINDS_OF_JOB, chaos_with_ranks])
@pytest.mark.parametrize("seed", SEEDS)
def test_ticking_saving_and_loading_at_any_point_changes_nothing(make, seed):
    events, as_of = make(seed)
    tick_seconds = random.Random(seed).uniform(45, 400)
    assert streamed(on_time(events), as_of, tick_seconds) == replayed(events, as_of)


@pytest.mark.parametrize("make", [*KINDS_OF_JOB, chaos_with_ranks])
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
