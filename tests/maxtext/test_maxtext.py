"""MaxText from PyPI under `goodstream exec`, held against its own log."""

import os
import re
import signal
import statistics
import sys
from pathlib import Path

import psutil
import pytest

from support import maxtext
from support.launched import (
    COMPILING,
    DATA,
    RESTORING,
    SAVING,
    assert_agrees_with_recording,
    run,
    share_of_other,
    snapshots,
    started,
    under_exec,
)
from support.simulated import conversations
from support.trainers import Event, of_kind, read_events

HERE = Path(__file__).parent
ENVIRONMENT = maxtext.ENVIRONMENT | {"TZ": "UTC", "PYTHONPATH": str(HERE / "offline")}
SFT = ["-m", "maxtext.trainers.post_train.sft.train_sft"]


def command(path, program, **settings):
    arguments = maxtext.arguments(sys.prefix, path.parent, **settings)
    return [*under_exec(path), sys.executable, *program, *arguments]


def killed_at(step, words, env):
    """The log of a trainer that gets SIGKILL once it has logged that step."""
    log = ""
    with started(*words, env=env) as launcher:
        for line in launcher.stdout:
            log += line
            if f"completed step: {step}," in line:
                trainer = min(psutil.Process(launcher.pid).children(), key=lambda each: each.pid)
                os.kill(trainer.pid, signal.SIGKILL)
        assert launcher.wait() == -signal.SIGKILL, log[-5_000:]
    return log


def assert_true_to_the_logs(path, killed, resumed):
    (job,) = snapshots(path)
    whole, before, after = job["cumulative"], *map(maxtext.step_seconds, (killed, resumed))
    assert (job["job"], job["state"], job["disruptions"]) == ("tiny", "finished", 1)
    assert (job["device_clock"], job["warnings"]) == (True, [])
    assert job["steps_done"] == job["settings"]["target_steps"] == whole["steps_completed"]
    assert (job["settings"]["chips"], job["settings"]["accelerator_type"]) == (0, "")
    assert not job["settings"]["skip_monitoring"]

    step_seconds = statistics.median([*before.values(), *after.values()])
    steps_lost = max(before) + 1 - min(after)
    print(f"steps lost {whole['steps_lost']}, by the log {steps_lost}, at {step_seconds} s")
    assert steps_lost > 10
    assert whole["steps_lost"] == pytest.approx(steps_lost, abs=max(0.5 / step_seconds, 2))
    # The log's step time includes the waits for data.
    waits = whole["badput_seconds"].get(DATA, 0) / (len(before) + len(after))
    assert 0.7 * (step_seconds - waits) < whole["step_seconds"] < 1.2 * step_seconds
    assert whole["badput_seconds"][COMPILING] > 1
    assert whole["badput_seconds"][SAVING] > 0
    assert whole["badput_seconds"][RESTORING] > 0
    print(f"other {share_of_other(job):.1%}", whole["badput_seconds"])
    assert share_of_other(job) < 0.05
    assert "goodstream" not in killed + resumed

    told = of_kind(read_events(path), Event.SETTINGS)[-1].settings
    speeds = re.findall(r"seconds: (\S+), TFLOP/s/device: (\S+), Tokens/s/device: (\S+),", resumed)
    _, tflops, tokens = (sum(map(float, column)) for column in zip(*speeds, strict=True))
    logged_tokens = statistics.median(float(each[0]) * float(each[2]) for each in speeds)
    assert told.tokens_per_step == pytest.approx(logged_tokens, rel=0.1)
    told_tflops = told.flops_per_step / told.tokens_per_step * tokens / 1e12
    # Each line has three decimals.
    assert told_tflops == pytest.approx(tflops, abs=0.0006 * len(speeds))
    assert "DIVERGED" not in whole["badput_seconds"]
    return whole


@pytest.mark.clock
def test_pre_training_is_killed_and_resumed_and_looks_for_no_cloud(path):
    words = command(
        path,
        maxtext.PRE_TRAIN,
        steps=100,
        enable_checkpointing=True,
        checkpoint_period=40,
        eval_interval=50,
        eval_steps=80,
        enable_goodput_recording=True,
        monitor_goodput=True,
        enable_checkpoint_cloud_logger=True,
    )
    # MaxText itself would crash on these.
    env = ENVIRONMENT | {
        "M_ROLLING_WINDOWS_SECONDS": "60,600",
        "M_GOODPUT_UPLOAD_INTERVAL_SECONDS": "0.5",
    }
    killed = killed_at(75, words, env)
    (job,) = snapshots(path)
    assert (job["state"], list(job["windows"])) == ("failed", ["60", "600"])
    resumed = run(*words, env=env)
    whole = assert_true_to_the_logs(path, killed, resumed)

    log = killed + resumed
    (path.parent / "output.txt").write_text(log)
    assert_agrees_with_recording(path, path.parent / "output.txt")
    starts = maxtext.times_of(log, "Starting eval after")
    ends = maxtext.times_of(log, "Completed eval after")
    print(f"eval {whole['custom_badput_seconds']}, by the log {sum(ends) - sum(starts):.2f}")
    assert len(starts) == len(ends) == 3
    assert whole["custom_badput_seconds"]["eval"] == pytest.approx(sum(ends) - sum(starts), rel=0.2)
    # The launcher and the trainer, twice.
    assert log.count("OFFLINE") >= 4
    assert "REFUSED" not in log
    assert "Goodput:" not in log
    assert "CloudLogger" not in log


@pytest.mark.clock
def test_slow_data_is_a_wait_and_a_data_error_is_no_success(path):
    words = command(path, [HERE / "bad_input.py"], steps=1_000, goodput_upload_interval_seconds=0)
    log = run(*words, env=ENVIRONMENT)
    assert "Training stopped" in log
    (job,) = snapshots(path)
    assert (job["state"], job["steps_done"], job["settings"]["target_steps"]) == ("down", 50, 1_000)
    assert job["last_failure"]["reason"] == "data"
    (path.parent / "output.txt").write_text(log)
    assert snapshots(path.parent / "output.txt")[0]["last_failure"]["reason"] == "data"

    seconds = maxtext.step_seconds(log)
    usual = statistics.median(seconds[step] for step in range(5, 30))
    waited = sum(seconds[step] - usual for step in range(30, 50))
    print(f"data {job['cumulative']['badput_seconds'][DATA]}, by the log {waited:.2f}")
    assert job["cumulative"]["badput_seconds"][DATA] == pytest.approx(waited, rel=0.2)


def test_reaching_the_target_loss_is_a_success(path):
    early = {"eval_interval": 5, "eval_start_step": 5, "eval_steps": 2, "target_eval_loss": 100}
    log = run(*command(path, maxtext.PRE_TRAIN, steps=1_000, **early), env=ENVIRONMENT)
    assert "is achieved" in log
    (job,) = snapshots(path)
    assert (job["state"], job["steps_done"]) == ("finished", 6)
    (path.parent / "output.txt").write_text(log)
    assert snapshots(path.parent / "output.txt")[0]["state"] == "finished"


@pytest.mark.clock
def test_supervised_fine_tuning_is_killed_and_resumed(path):
    words = command(
        path,
        SFT,
        config="post_train/sft.yml",
        **conversations.settings(path.parent),
        steps=80,
        gradient_accumulation_steps=2,
        per_device_batch_size=8,
        enable_checkpointing=True,
        checkpoint_period=30,
        eval_interval=40,
        eval_steps=20,
    )
    killed = killed_at(55, words, ENVIRONMENT)
    whole = assert_true_to_the_logs(path, killed, run(*words, env=ENVIRONMENT))
    assert whole["custom_badput_seconds"]["eval"] > 0
