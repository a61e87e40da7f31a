import math
import random
import re

import pytest

from goodstream.analysis.advice import advise
from goodstream.analysis.past import BucketPast
from goodstream.common.periods import Period
from goodstream.storage.results import Results
from support import in_process
from support.bucket import store_job
from support.commands import goodstream
from support.ledgers import events_of, replayed, settings
from support.simulated.host_and_device import HostAndDevice
from support.simulated.outputs import MaxText, Megatron, Titan
from support.simulated.simulator import SAVE, SimulatedJob

STEP_SECONDS = 20
SAVE_SECONDS = 30


def snapshot_of(job):
    return replayed(events_of(job), job.now)


def actions(job):
    return [advice.action for advice in advise(snapshot_of(job))]


def failing_job(save_every, failures=30, seed=0):
    """It fails after about three hours of running, at the same times whatever its interval."""
    chance = random.Random(seed)
    job = SimulatedJob(step_seconds=STEP_SECONDS).start(compile_seconds=0)
    for _ in range(failures):
        fails_at, resumed = job.now + chance.expovariate(1 / 10_800), job.step
        saved = resumed
        while job.now < fails_at:
            job.train(1)
            if (job.step - resumed) % save_every == 0:
                saved = job.save(SAVE_SECONDS).step
        job.crash(60).start(saved, compile_seconds=0)
    return job.train(30)


@pytest.mark.parametrize(("save_every", "seed"), [(400, 0), (400, 1), (250, 2), (5, 3)])
def test_following_the_checkpoint_advice_gains_about_what_it_promised(save_every, seed):
    before = snapshot_of(failing_job(save_every, seed=seed))
    advice = advise(before)[0]
    steps = int(re.search(r"\((\d+) steps\)", advice.action)[1])
    between_failures = before.cumulative.elapsed_seconds / 30
    best_seconds = math.sqrt(2 * SAVE_SECONDS * between_failures)
    assert steps * STEP_SECONDS == pytest.approx(best_seconds, rel=0.05)

    after = snapshot_of(failing_job(steps, seed=seed))
    gain = after.cumulative.goodput_percent - before.cumulative.goodput_percent
    assert advice.points > 10
    assert gain == pytest.approx(advice.points, abs=1.5)
    assert advise(after) == []


def test_the_interval_is_withheld_below_three_failures():
    def job(failures):
        job = SimulatedJob(step_seconds=STEP_SECONDS).start(compile_seconds=0)
        for _ in range(failures):
            job.train(600).save(SAVE_SECONDS).train(400).crash(60)
            # A crash loop is one failure.
            job.start(max(job.checkpoints)).spend(5, "OTHER")
            job.start(max(job.checkpoints), compile_seconds=0)
        return job.train(30)

    assert actions(job(2)) == []
    assert [action[:23] for action in actions(job(3))] == ["Save a checkpoint every"]


@pytest.mark.parametrize(
    ("save_every", "action"),
    [
        (0, "Save checkpoints, and resume from the newest."),
        (150, "Make restarts resume from the newest checkpoint."),
    ],
)
def test_a_job_that_always_starts_over_is_not_told_an_interval(save_every, action):
    job = SimulatedJob().start()
    for _ in range(4):
        job.train(1500, save_every).crash(60).start()
    assert actions(job.train(1500, save_every)) == [action]


def test_a_job_that_is_down_is_not_taken_for_healthy():
    [advice] = advise(snapshot_of(SimulatedJob().start().train(100).crash(7200)))
    assert (
        advice.evidence == "It is not running: it has taken no step since 2026-05-28 20:31:17 UTC."
    )


def test_a_healthy_job_gets_none():
    job = SimulatedJob()
    job.loads = True
    assert actions(job.start().train(40)) == []
    assert actions(job.train(5000, save_every=500).crash(120).start(5000).train(5000, 500)) == []
    assert actions(SimulatedJob().start().train(9000)) == []
    assert actions(SimulatedJob().start().start(compile_seconds=900).train(900)) == []


def test_advice_is_ranked_by_the_time_it_would_recover(tmp_path):
    job = SimulatedJob().start(compile_seconds=500).train(300).save()
    job.crash(3570).start(300, compile_seconds=500).train(100)
    job.span("data_loading", 900, "DATA_LOADING_SYNC")
    job.train(200).save().train(1000)
    found = advise(snapshot_of(job))
    assert [advice.action.split()[0] for advice in found] == ["Restart", "Save", "Speed", "Keep"]
    # The outage and 43 s of start-up less ten minutes; 1,000 steps; one load; one compilation.
    assert [advice.seconds for advice in found] == pytest.approx([3013, 2000, 910, 500], abs=5)

    store_job(tmp_path, job)
    printed = " ".join(goodstream("status", "job", "--bucket", tmp_path).stdout.split())
    assert all(f"{advice.action} {advice.evidence}" in printed for advice in found)


def test_loads_that_fill_the_steps_make_a_job_input_bound():
    job = SimulatedJob(jitter=0).start()
    for _ in range(600):
        job.log(data_loading_start_time=job.now + 0.1)
        job.log(data_loading_end_time=job.now + 1.9)
        job.train(1)
    assert actions(job) == ["Speed up or prefetch the input pipeline."]


@pytest.mark.parametrize(
    ("measured", "load_seconds", "is_advised"),
    [(False, 3, True), (True, 3, True), (False, 0.3, False), (True, 0.8, False)],
)
def test_loads_are_blamed_if_they_hold_the_device_up_or_may(measured, load_seconds, is_advised):
    job = HostAndDevice(0, 1, measured=measured, load_seconds=load_seconds).start().train(100)
    advised = [each.action for each in advise(replayed(job.events, job.now))]
    assert advised == ["Speed up or prefetch the input pipeline."] * is_advised


def test_advice_recovers_no_more_than_was_counted(tmp_path):
    abandoned = SimulatedJob(step_seconds=600).start().train(144).crash(9 * 86_400)
    [advice] = advise(snapshot_of(abandoned))
    assert advice.points == pytest.approx(50, abs=1)

    job = SimulatedJob(step_seconds=600).start().train(9).save().crash(5 * 3_600)
    since = job.now - 3_600
    job.start(9).train(9).span("data_loading", 4_000, "DATA_LOADING_SYNC")
    job.train(9)
    store_job(tmp_path, job)
    period = Period(since, job.now)
    found = advise(BucketPast(Results(str(tmp_path))).during("job", period).snapshot, period)
    [advice] = [each for each in found if each.action.startswith("Restart")]
    assert "over this period" in advice.evidence
    assert advice.seconds == pytest.approx(3_600, abs=100)


def idle_after_each_step(idle_seconds, **more):
    job = HostAndDevice(0, 3, measured=True).start(compile_seconds=0)
    for _ in range(200):
        job.train(1).pause(idle_seconds)
    job.finish()
    return advise(replayed([*job.events, settings(job.now - 1, **more)], job.now))


def test_much_time_without_a_cause_gets_a_hint_that_fits_the_source():
    [advice] = idle_after_each_step(1)
    assert advice.action == "Find out what takes the time under Other."
    assert advice.seconds == pytest.approx(200, abs=2)
    assert "24% of the time" in advice.evidence
    assert "recorder.saving(step)" in advice.evidence
    assert idle_after_each_step(0.1) == []

    job = SimulatedJob().start(compile_seconds=0)
    job.spend(100, "OTHER")
    job.span("data_loading", 1, "DATA_LOADING_SYNC")
    job.now += 100
    events = events_of(job.train(100))
    [advice] = advise(replayed(events, job.now))
    assert "before the first step" in advice.evidence
    [advice] = advise(replayed([*events, settings(job.now, log_format="a log")], job.now))
    assert "goodstream exec" in advice.evidence


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({}, "set enable_checkpoint_cloud_logger"),
        ({"heartbeat_micros": 30_000_000}, "recorder.saving(step)"),
        ({"log_format": "a log"}, "`goodstream exec` would record that"),
        ({"log_format": "a log", "unseen": [SAVE]}, "This log does not show saves"),
    ],
)
def test_a_job_without_saves_is_told_how_its_source_would_show_them(source, words):
    job = SimulatedJob().start()
    for _ in range(2):
        job.train(1500).crash(60).start()
    events = [*events_of(job.train(1500)), settings(job.now, **source)]
    assert words in advise(replayed(events, job.now))[0].evidence


@pytest.mark.parametrize(
    ("trainer", "cache"),
    [(Titan, "TORCHINDUCTOR"), (Megatron, "TORCHINDUCTOR"), (MaxText, "jax_compilation")],
)
def test_advice_on_a_log_that_resumed_four_times_fits_its_trainer(tmp_path, trainer, cache):
    log = trainer(target=10_000)
    for attempt in range(5):
        log.start(resumed=200 * attempt)
        log.train(1, seconds=400)
        log.train(300, seconds=5)
        log.wait(60)
    log.write(tmp_path / "train.log")
    shown = in_process.goodstream("replay", tmp_path, "--timezone", "UTC").stdout
    advice = " ".join(shown.partition("Advice")[2].split())
    assert "This log does not show saves" in advice
    assert "cloud_logger" not in advice
    assert re.findall("TORCHINDUCTOR|jax_compilation", advice) == [cache]
