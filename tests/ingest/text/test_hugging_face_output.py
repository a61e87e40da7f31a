"""What `Trainer` prints: bars with no date, and dicts with no step."""

import math
import time

import pytest

from support.in_process import goodstream
from support.read_logs import open_logs, read, snapshot_of
from support.simulated.outputs import HuggingFace, LlamaFactory, QuietHuggingFace, traceback
from support.simulated.simulator import EPOCH

SAVE = "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME"


def crashed_and_resumed(trainer):
    output = trainer().start().train(40).evaluate(8).save(6).train(30)
    output.say(*traceback("MemoryError")).wait(300)
    return output.start(resumed=40).train(60).finish()


@pytest.mark.parametrize("trainer", [HuggingFace, LlamaFactory])
def test_a_crash_and_its_restart(tmp_path, trainer):
    job = read(crashed_and_resumed(trainer).write(tmp_path / "log"))
    run = job["cumulative"]
    assert (job["state"], job["steps_done"], job["settings"]["batch_size"]) == ("finished", 100, 32)
    assert (job["started_at"], run["elapsed_seconds"]) == (EPOCH, 174 + 300 + 140)
    assert run["productive_seconds"] == pytest.approx(200, abs=2)
    assert (run["steps_lost"], run["custom_badput_seconds"]) == (30, {"eval": 8})
    assert (run["badput_seconds"][SAVE], run["badput_seconds"]["TRAINING_PREP"]) == (6, 40)
    assert [each["reason"] for each in job["recent_disruptions"]] == ["out_of_memory"]


def test_at_the_default_level_a_bar_begins_at_the_last_time_before_it(tmp_path):
    job = read(crashed_and_resumed(QuietHuggingFace).write(tmp_path / "log"))
    run = job["cumulative"]
    assert (job["state"], job["steps_done"], job["started_at"]) == ("finished", 100, EPOCH + 20)
    assert (run["steps_lost"], run["custom_badput_seconds"]) == (30, {"eval": 8})
    assert run["elapsed_seconds"] == 154 + 300 + 140
    assert [each["reason"] for each in job["recent_disruptions"]] == ["out_of_memory"]


@pytest.mark.parametrize("trainer", [HuggingFace, LlamaFactory, QuietHuggingFace])
def test_followed_in_small_pieces_it_gives_the_same(tmp_path, trainer):
    data, logs, events = crashed_and_resumed(trainer).take().encode(), open_logs(tmp_path), []
    for start in range(0, len(data), 170):
        with (tmp_path / "log").open("ab") as file:
            file.write(data[start : start + 170])
        events += logs.follow((tmp_path / "log").stat().st_mtime)
    events += logs.follow(time.time() + 900)
    assert snapshot_of(events) == read(tmp_path)


def test_a_run_that_stops_early_has_no_step_after_its_last(tmp_path):
    job = read(HuggingFace().start().train(23).finish().write(tmp_path / "log"))
    assert (job["state"], job["cumulative"]["steps_completed"]) == ("finished", 23)


def test_steps_shorter_than_the_bars_second(tmp_path):
    output = HuggingFace(target=400).start().train(400, 0.25).finish()
    job = read(output.write(tmp_path / "log"))
    assert (job["steps_done"], job["cumulative"]["productive_seconds"]) == (400, 100)


@pytest.mark.parametrize("trainer", [HuggingFace, QuietHuggingFace])
def test_other_bars_are_not_steps(tmp_path, trainer):
    output = trainer().bar(0, 900, 0, "?it/s").bar(500, 900, 3, " 9.00it/s")
    output.bar(500, 900, 3, " 9.00it/s").start().train(20).bar(0, 70, 0, "?it/s")
    output.bar(50, 70, 1, " 9.00it/s").bar(50, 70, 1, " 9.00it/s").train(10)
    job = read(output.write(tmp_path / "log"))
    assert (job["highest_surviving_step"], job["disruptions"]) == (30, 0)


def test_its_streams_in_two_files(tmp_path):
    output = crashed_and_resumed(HuggingFace)
    lines = output.lines
    whole = read(output.write(tmp_path / "whole" / "log"))
    output.say(*(each for each in lines if each.startswith("{"))).write(tmp_path / "a" / "7.out")
    output.say(*(each for each in lines if each[0] != "{")).write(tmp_path / "a" / "7.err")
    assert read(tmp_path / "a")["cumulative"] == whole["cumulative"]


def test_an_epoch_too_long_for_two_decimals_does_not_end_the_run_early(tmp_path):
    output = LlamaFactory(target=2_000)
    output.values = lambda: {"loss": 2.5, "epoch": round(output.step / 2_000, 2)}
    text = output.start().train(2_000).finish().take()
    (tmp_path / "log").write_text(text.replace("1,280", "64,000"))
    job = read(tmp_path)
    assert (job["state"], job["steps_done"], job["as_of"]) == ("finished", 2_000, output.now)


def test_a_loss_of_zero_with_a_gradient_that_is_nan(tmp_path):
    output = HuggingFace().start().train(50)
    output.loss, output.grad_norm = 0.0, math.nan
    run = read(output.train(50).finish().write(tmp_path / "log"))["cumulative"]
    assert run["badput_seconds"]["DIVERGED"] == pytest.approx(100, abs=10)


def test_with_no_time_at_all_it_says_which_files_have_times(tmp_path):
    output = QuietHuggingFace().start().train(100)
    del output.lines[0]
    done = goodstream("replay", output.write(tmp_path / "output.log"))
    assert done.returncode == 2
    assert "they have no times; the run's TensorBoard files" in " ".join(done.stderr.split())


def test_so_is_output_that_ended_before_it_logged_a_loss(tmp_path):
    lines = "{'train_runtime': '8.311', 'epoch': '3'}", "100%|##| 60/60 [00:08<00:00,  7.22it/s]"
    (tmp_path / "output.log").write_text("\n".join([*lines, ""]))
    done = goodstream("replay", tmp_path / "output.log")
    assert "they have no times" in " ".join(done.stderr.split())


@pytest.mark.parametrize("prefix", ["", "[rank2]: ", " 0: [rank2]: "])
def test_a_traceback_begins_on_the_bars_line(tmp_path, prefix):
    output = HuggingFace().start().train(30)
    first, *rest = traceback("StopIteration", prefix)
    output.lines[-1] += first.removeprefix(" 0: ")
    failure = read(output.say(*rest).write(tmp_path / "log"))["last_failure"]
    assert (failure["reason"], failure["evidence"]) == ("data", "StopIteration (train.py:7)")


def test_steps_may_follow_slurms_notice(tmp_path):
    output = HuggingFace().start().train(30)
    at = output.stamp("%Y-%m-%dT%H:%M:%S")[:19]
    output.lines[-1] += f"slurmstepd: error: *** JOB 7 ON n CANCELLED AT {at} DUE TO PREEMPTION ***"
    job = read(output.train(3).write(tmp_path / "log"))
    assert (job["last_failure"]["reason"], job["steps_done"]) == ("preempted", 33)


def test_another_script_that_begins_as_trainer_does_is_told_of_pattern(tmp_path):
    output = LlamaFactory().start().say("step 1 of 100, loss 2.5")
    done = goodstream("replay", output.write(tmp_path / "log"))
    assert "--pattern" in done.stderr


def test_a_script_that_does_not_say_where_it_resumes(tmp_path):
    output = crashed_and_resumed(HuggingFace)
    output.lines = [line for line in output.lines if "Continuing" not in line]
    assert read(output.write(tmp_path / "log"))["cumulative"]["steps_lost"] == 30


def test_the_last_save_ends_before_the_last_evaluation(tmp_path):
    output = LlamaFactory().start().train(100).finish().save(6).evaluate(50)
    run = read(output.log("Predictions saved in out").write(tmp_path / "log"))["cumulative"]
    assert run["badput_seconds"][SAVE] == 6
