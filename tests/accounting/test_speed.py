"""Slowdowns, a diverged loss, tokens and MFU."""

import random

import pytest

from support.ledgers import (
    checkpoint,
    event,
    on_time,
    replayed,
    settings,
    span,
    steps,
    streamed_ledger,
)
from support.simulated.simulator import EPOCH


class Job:
    def __init__(self, noise=0.02, seed=0, **job_settings):
        self.now, self.step, self._noise, self._random = EPOCH, 0, noise, random.Random(seed)
        self.events = [event(EPOCH, "JOB_START"), settings(EPOCH, **job_settings)]

    def train(self, count, seconds):
        for _ in range(count):
            self.events += steps(self.now, self.step, 1)
            self.now += seconds * self._random.lognormvariate(0, self._noise)
            self.step += 1
        return self

    def say(self, kind, **fields):
        self.events.append(event(self.now, kind, **fields))
        return self

    def announce(self, **job_settings):
        self.events.append(settings(self.now, **job_settings))
        return self

    def restart(self, step):
        self.say("JOB_END", outcome="FAILED")
        self.now, self.step = self.now + 300, step
        return self.say("JOB_START")

    def snapshot(self):
        return replayed(self.events, self.now)


@pytest.mark.parametrize(("count", "seconds"), [(300, 1), (3_000, 0.2), (40, 200), (4_000, 5)])
@pytest.mark.parametrize("factor", [1.1, 1.3])
def test_a_slowdown_has_its_start_its_step_and_its_cost(count, seconds, factor):
    job = Job().train(count, seconds)
    began = job.now
    snapshot = job.train(count, factor * seconds).snapshot()
    (slowdown,) = snapshot.slowdowns
    assert slowdown.since == pytest.approx(began, abs=max(15, 2 * seconds))
    assert slowdown.step == pytest.approx(count, rel=0.05)
    assert not slowdown.HasField("until")
    assert slowdown.before_seconds == pytest.approx(seconds, rel=0.015)
    assert slowdown.after_seconds == pytest.approx(factor * seconds, rel=0.015)
    assert slowdown.lost_seconds == pytest.approx(count * seconds * (factor - 1), rel=0.12)
    assert snapshot.slow_seconds == pytest.approx(slowdown.lost_seconds)
    assert snapshot.cumulative.goodput_percent > 99.5


def test_a_slowdown_ends_when_steps_recover_or_the_job_does():
    job = Job().train(2_000, 1).train(1_000, 1.3)
    recovered = job.now
    job.train(1_000, 1).train(1_000, 1.2).say("JOB_END", outcome="SUCCEEDED")
    first, second = job.snapshot().slowdowns
    assert (first.until, second.until) == pytest.approx((recovered, job.now), abs=15)
    assert (first.lost_seconds, second.lost_seconds) == pytest.approx((300, 200), rel=0.05)


def test_a_restart_that_is_slower_is_a_slowdown():
    (slowdown,) = Job().train(1_000, 1).restart(900).train(1_000, 1.2).snapshot().slowdowns
    assert slowdown.step == pytest.approx(900, abs=15)


def test_steps_that_creep_up_over_hours_are_a_slowdown():
    job = Job()
    for hour in range(12):
        job.train(360, 10 * (1 + hour / 80))
    assert job.snapshot().slowdowns[0].before_seconds == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize("field", ["chips", "batch_size", "tokens_per_step"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_planned_change_is_no_slowdown_and_sets_a_new_pace(field, restarts):
    job = Job(**{field: 8}).train(1_000, 1)
    job = job.restart(1_000) if restarts else job
    snapshot = job.announce(**{field: 16}).train(1_000, 2).snapshot()
    assert (list(snapshot.slowdowns), snapshot.slow_seconds) == ([], 0)
    assert job.train(1_000, 2.4).snapshot().slowdowns[0].before_seconds == pytest.approx(2, 0.01)


def test_a_rotated_log_or_a_mean_that_moves_is_no_planned_change():
    job = Job(chips=8, batch_size=4, tokens_per_step=1_000).train(500, 1).announce(batch_size=4)
    job.train(500, 1).announce(chips=8, batch_size=4, tokens_per_step=1_010)
    snapshot = job.train(500, 1.2).snapshot()
    assert len(snapshot.slowdowns) == 1
    assert snapshot.tokens == pytest.approx(1_505_000, abs=2_000)
    assert not snapshot.cumulative.hours_without_chips.total
    assert not job.announce(batch_size=8).train(100, 2).snapshot().HasField("tokens")


@pytest.mark.parametrize("noise", [0.02, 0.2])
def test_noise_saves_evaluations_short_spells_and_speedups_are_no_slowdown(noise):
    for seed in range(3):
        job = Job(noise, seed).train(3, 20)
        for _ in range(10):
            job.train(200, 5)
            job.events += [checkpoint("SAVE", job.now, 30)]
            job.events += span("CUSTOM", job.now + 30, job.now + 200, name="eval")
            job.now += 200
        snapshot = job.train(40, 8).train(500, 5).train(500, 4).snapshot()
        assert (list(snapshot.slowdowns), snapshot.slow_seconds) == ([], 0)


def test_a_stream_gives_the_slowdowns_and_the_totals_of_a_replay():
    job = Job(tokens_per_step=10).train(900, 10).train(900, 13).say("LOSS_DIVERGED")
    job.train(100, 13).restart(1_700).train(900, 10)
    live = streamed_ledger(on_time(job.events), job.now, tick_seconds=600)
    snapshot, expected = live.tick(job.now), job.snapshot()
    assert len(snapshot.slowdowns) == 1
    assert snapshot == expected
    hours = [each.figures for each in live.history.hours()]
    assert sum(each.slow_seconds for each in hours) == pytest.approx(snapshot.slow_seconds, abs=1)
    assert sum(each.tokens for each in hours) == pytest.approx(snapshot.tokens, abs=len(hours))


def test_steps_are_diverged_until_the_loss_recovers():
    job = Job(noise=0).train(100, 1).say("LOSS_DIVERGED").train(300, 1)
    snapshot = job.say("JOB_END", outcome="SUCCEEDED").snapshot()
    assert dict(snapshot.cumulative.badput_seconds) == {"DIVERGED": 300}
    assert (snapshot.cumulative.goodput_percent, snapshot.diverged_since) == (25, EPOCH + 100)

    job = Job(noise=0).train(100, 1).say("LOSS_DIVERGED").train(50, 1).say("LOSS_RECOVERED")
    snapshot = job.train(100, 1).snapshot()
    assert dict(snapshot.cumulative.badput_seconds) == {"DIVERGED": 50}
    assert not snapshot.HasField("diverged_since")


def test_steps_that_have_diverged_set_no_pace():
    job = Job().train(500, 1).say("LOSS_DIVERGED").train(500, 0.8).say("LOSS_RECOVERED")
    assert not job.train(500, 1).snapshot().slowdowns


def test_a_restart_ends_a_divergence_and_the_steps_before_it_are_wasted():
    job = Job(noise=0).train(100, 1).say("LOSS_DIVERGED").train(51, 1).restart(80).train(100, 1)
    snapshot = job.snapshot()
    badput = snapshot.cumulative.badput_seconds
    assert (badput["DIVERGED"], badput["WASTED_PROGRESS_FROM_DISRUPTION"]) == (50, 20)
    assert not snapshot.HasField("diverged_since")


def test_a_divergence_stays_exact_once_it_has_left_the_longest_window():
    job = Job(noise=0).train(50, 600).say("LOSS_DIVERGED").train(7, 600).say("LOSS_RECOVERED")
    job.train(1_000, 600)
    ledger = streamed_ledger(on_time(job.events), job.now, tick_seconds=20_000)
    assert dict(ledger.tick(job.now).cumulative.badput_seconds) == {"DIVERGED": 4_200}


def test_only_the_tokens_that_survive_count_and_mfu_is_that_of_the_steps():
    size = {"tokens_per_step": 1_000, "flops_per_step": 8e14, "peak_flops_per_chip": 1e14}
    job = Job(noise=0, chips=8, **size).train(100, 2).restart(50).train(150, 2)
    snapshot = job.say("JOB_END", outcome="SUCCEEDED").snapshot()
    assert snapshot.tokens == 200_000
    assert snapshot.tokens_per_second == 200_000 / 800
    assert snapshot.mfu_percent == 50


def test_each_step_counts_at_the_size_that_it_had():
    job = Job(noise=0, tokens_per_step=10).train(100, 1).announce(tokens_per_step=30)
    assert job.train(100, 1).say("JOB_END", outcome="SUCCEEDED").snapshot().tokens == 4_000


@pytest.mark.parametrize(
    "known",
    [
        {},
        {"flops_per_step": 1e14, "chips": 8},
        {"flops_per_step": 1e14, "chips": 8, "accelerator_type": "a chip of our own"},
        {"flops_per_step": 1e14, "peak_flops_per_chip": 1e14},
    ],
)
def test_what_is_not_known_is_null(known):
    job = Job(**known).train(100, 1).announce(tokens_per_step=10, **known).train(100, 1)
    unknown = "tokens", "tokens_per_second", "mfu_percent", "imbalance_seconds"
    assert not any(map(job.snapshot().HasField, unknown))
