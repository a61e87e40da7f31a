"""Hugging Face's Trainer and Lightning's, held against their scripts' own timers."""

import os
import signal
import statistics
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from support.launched import (
    DATA,
    RESTORING,
    SAVING,
    TORCHRUN,
    assert_agrees_with_recording,
    run,
    share_of_other,
    snapshots,
    under_exec,
    values,
)
from support.trainers import Event, of_kind, read_events

HERE = Path(__file__).parent
HUGGING_FACE, LIGHTNING = HERE / "hugging_face_job.py", HERE / "lightning_job.py"
both = pytest.mark.parametrize("script", [HUGGING_FACE, LIGHTNING], ids=lambda path: path.stem)

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


@pytest.fixture
def train(script, path):
    """Runs the script under the launcher, unless it has the callback."""

    def train(*flags, status=0, before=None):
        before = under_exec(path) if before is None else before
        env = {"GOODSTREAM_DESTINATION": str(path)} if "--by-hand" in flags else {}
        folder = path.parent / "saved"
        output = run(*before, sys.executable, script, folder, *flags, status=status, env=env)
        assert "goodstream:" not in output
        return output

    return train


def summary(path):
    (job,) = snapshots(path)
    assert job["warnings"] == []
    return job["job"], job["state"], job["cumulative"]["steps_completed"], job["disruptions"]


@pytest.mark.clock
@both
def test_a_job_is_killed_and_resumed(train, path):
    killed = train("--kill-at=38", status=-signal.SIGKILL)
    assert summary(path)[:2] == ("tiny", "failed")
    resumed = train()
    assert summary(path) == ("tiny", "finished", 60, 1)

    (job,) = snapshots(path)
    whole, output = job["cumulative"], killed + resumed
    settings = job["settings"]
    assert (settings["target_steps"], settings["chips"], job["device_clock"]) == (60, 0, True)
    steps_lost = max(values(killed, "steps")) + 1 - min(values(resumed, "steps"))
    step_seconds = statistics.median(b - a for a, b in pairwise(values(killed, "at")))
    evaluating, loading = sum(values(output, "eval")), sum(values(output, "data"))
    print(f"lost {steps_lost} at {step_seconds:.3f} s, eval {evaluating:.2f}, data {loading:.2f}")
    print(f"other {share_of_other(job):.1%}", whole)
    assert steps_lost == 18
    assert whole["steps_lost"] == pytest.approx(steps_lost, abs=max(0.5 / step_seconds, 1))
    assert whole["custom_badput_seconds"]["eval"] == pytest.approx(evaluating, rel=0.2)
    assert whole["badput_seconds"][DATA] == pytest.approx(loading, rel=0.2)
    assert whole["checkpoint_saves"] == len(values(output, "save")) >= 3
    assert whole["badput_seconds"][SAVING] > 0
    assert whole["badput_seconds"][RESTORING] > 0
    assert share_of_other(job) < 0.05


@pytest.mark.clock
@both
def test_its_tensorboard_files_tell_the_same(train, path):
    # They cannot show waits for data.
    flags = ["--tensorboard", "--data-seconds=0"]
    train(*flags, "--kill-at=38", status=-signal.SIGKILL)
    train(*flags)
    assert_agrees_with_recording(path, path.parent / "saved")


@both
def test_steps_after_the_weights_turn_nan_are_diverged(train, path):
    output = train("--tensorboard", "--data-seconds=0", "--steps=18", "--nan-at=6")
    done_at = values(output, "at")
    for source in path, path.parent / "saved":
        (job,) = snapshots(source)
        # It is the start of the seventh step.
        assert done_at[4] < job["diverged_since"] < done_at[6]
        assert job["cumulative"]["badput_seconds"]["DIVERGED"] > 0


@pytest.fixture
def two_ranks(script, path):
    """With the launcher outside `torchrun` for one script, and inside for the other."""
    torchrun = [*TORCHRUN, "--no-python"]
    return [*under_exec(path), *torchrun] if script == HUGGING_FACE else torchrun + under_exec(path)


@both
def test_two_ranks_under_torchrun_are_one_job(train, script, path, two_ranks):
    train("--steps=12", "--strategy=ddp", before=two_ranks)
    assert summary(path) == ("tiny", "finished", 12, 0)
    # Processes on a CPU are no chips.
    (job,) = snapshots(path)
    assert job["settings"]["chips"] == 0
    # Each rank takes two batches of four in a step. GPT-2 has 396,800 weights beside embeddings.
    tokens = 16 * 64
    flops = 6 * 396_800 * tokens if script == HUGGING_FACE else 4 * 10**9
    told = of_kind(read_events(path), Event.SETTINGS)[-1].settings
    assert (told.batch_size, told.tokens_per_step, told.flops_per_step) == (16, tokens, flops)
    assert job["tokens"] == 12 * tokens


@both
def test_rank_ones_failure_is_the_jobs_and_not_what_follows_from_it(train, path, two_ranks):
    train("--rank-one-fills-the-disk-at=5", "--strategy=ddp", before=two_ranks, status=1)
    (job,) = snapshots(path)
    assert (job["job"], job["last_failure"]["reason"]) == ("tiny", "disk_full")
    assert job["state"] in ("failed", "down")


@both
def test_by_hand_the_callback_needs_no_launcher_and_sees_a_failure(train, path):
    train("--by-hand", "--fail-at=25", "--package=pytorch_lightning", status=1, before=[])
    (job,) = snapshots(path)
    assert (job["job"], job["state"], job["highest_surviving_step"]) == ("tiny", "failed", 24)
    assert job["last_failure"]["reason"] == "numerics"
    assert {DATA, SAVING, "CUSTOM_BADPUT_EVENTS"} <= job["cumulative"]["badput_seconds"].keys()


@both
def test_a_script_with_our_recorder_and_callback_is_counted_once(train, path):
    train("--by-hand", "--own-job", "--steps=5")
    assert summary(path) == ("own", "finished", 5, 0)


@both
def test_a_stop_before_the_target_is_a_success_only_by_early_stopping(train, path):
    train("--stop-at=5", "--steps=1000")
    assert summary(path)[:2] == ("tiny", "down")
    train("--stop-early", "--steps=1000")
    assert summary(path)[:3] == ("tiny", "finished", 40)


@pytest.mark.parametrize("script", [LIGHTNING])
def test_lightning_still_ends_gracefully_at_sigterm_and_that_is_no_success(train, path):
    train("--terminate-at=5", "--steps=1000")
    assert summary(path)[:2] == ("tiny", "down")


@pytest.mark.parametrize("script", [LIGHTNING])
def test_ranks_that_lightning_spawns_are_one_job(train, path):
    train("--strategy=ddp_spawn", "--steps=5")
    assert summary(path) == ("tiny", "finished", 5, 0)


@pytest.mark.parametrize("script", [LIGHTNING])
@pytest.mark.parametrize(("flag", "steps"), [("--tune", 12), ("--two-optimizers", 6)])
def test_a_search_is_no_attempt_and_a_step_is_all_optimizers_updates(train, path, flag, steps):
    train(flag, "--steps=12")
    assert summary(path) == ("tiny", "finished", steps, 0)
    assert snapshots(path)[0]["settings"]["target_steps"] == steps
