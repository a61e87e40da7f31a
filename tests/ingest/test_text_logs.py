"""Trainers' own output, in the forms that real logs have."""

import gzip
import os
import random
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from goodstream.ingest.logs.text.formats import pattern_format
from support.read_logs import open_logs, read
from support.simulated.outputs import MaxText, Megatron, OldMegatron, Titan, traceback
from support.simulated.simulator import EPOCH

SAVE, RESTORE = "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME", "UNPRODUCTIVE_CHECKPOINT_RESTORE_TIME"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.16 GiB."
WATCHDOG = "[rank3]:[E528 20:50:00.1 NCCL.cpp:694] Watchdog caught collective operation timeout"
timed = pytest.mark.parametrize("trainer", [Megatron, Titan, MaxText])


def slurm(output, why):
    at = output.stamp("%Y-%m-%dT%H:%M:%S")[:19]
    return f"slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT {at}{why} ***"


def crashed_and_resumed(trainer):
    output = trainer().start().train(40).save(6).train(10).evaluate(8).train(20)
    output.say(*traceback(OOM, " 3: [rank3]: ")).wait(300)
    return output.start(resumed=40).train(60).finish()


@timed
def test_a_crash_and_its_restart(tmp_path, trainer):
    job = read(crashed_and_resumed(trainer).write(tmp_path / "log"))
    run = job["cumulative"]
    assert (job["state"], job["steps_done"], job["settings"]["target_steps"]) == (
        "finished",
        100,
        100,
    )
    # 20 s to start, 70 steps, a save and an evaluation; 300 s down; 24 s to start, 60 steps.
    assert (job["started_at"], run["elapsed_seconds"]) == (EPOCH, 174 + 300 + 144)
    assert run["productive_seconds"] == pytest.approx(200, abs=2)
    assert (run["steps_lost"], run["checkpoint_saves"]) == (30, 1)
    assert (run["badput_seconds"][SAVE], run["badput_seconds"][RESTORE]) == (6, 4)
    assert run["badput_seconds"]["TRAINING_PREP"] == 40
    assert run["custom_badput_seconds"] == {"eval": 8}
    ((reason, evidence),) = [(d["reason"], d["evidence"]) for d in job["recent_disruptions"]]
    assert (reason, evidence) == (
        "out_of_memory",
        "OutOfMemoryError: CUDA out of memory (train.py:7)",
    )
    ((kind, message),) = [warning.values() for warning in job["warnings"]]
    assert (kind, "waiting for data" in message, "evaluations" in message) == (
        "log_format",
        True,
        False,
    )


def test_steps_without_times_add_up_from_the_last_time(tmp_path):
    output = OldMegatron().start().train(30, every=10).wait(600).start(resumed=20)
    job = read(output.train(50, seconds=3, every=10).write(tmp_path / "log"))
    run = job["cumulative"]
    assert (run["productive_seconds"], run["steps_lost"]) == (20 * 2 + 50 * 3, 10)
    assert job["as_of"] == output.now


@pytest.mark.parametrize("next_steps_seconds", [2, 5])
def test_their_time_may_or_may_not_include_a_save(tmp_path, next_steps_seconds):
    output = OldMegatron().start().train(50, every=10).save(30)
    output.train(10, next_steps_seconds, every=10).train(30, every=10)
    run = read(output.write(tmp_path / "log"))["cumulative"]
    assert (run["productive_seconds"], run["elapsed_seconds"]) == (180, 230)


def test_upstream_torchtitan_stages_saves_and_logs_only_a_validations_end(tmp_path):
    output = Titan().start().train(20, every=10)
    output.wait(30).log("Finished staging the checkpoint in 30.00 seconds.")
    output.wait(100).log("validate step: 20  loss: 2.6").train(20, every=10)
    run = read(output.write(tmp_path / "log"))["cumulative"]
    assert (run["badput_seconds"][SAVE], run["custom_badput_seconds"]) == (30, {"eval": 100})


def test_old_maxtext_goes_by_any_earlier_time_or_says_that_there_is_none(tmp_path):
    steps = [f"completed step: {n}, seconds: 2.000, TFLOP/s/device: 1.0" for n in range(9)]
    lines = ["Config param steps: 9", "number parameters: 1 billion", *steps]
    (tmp_path / "a").write_text("\n".join(["2026-05-28 20:26:40.0: W external/xla", *lines]))
    job = read(tmp_path / "a")
    assert (job["state"], job["started_at"], job["as_of"]) == ("finished", EPOCH, EPOCH + 18)
    (tmp_path / "b").write_text("\n".join(lines))
    logs = open_logs(tmp_path / "b")
    assert list(logs.read()) == []
    assert "no times" in next(logs.without_steps())[1]


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: text.replace("\n", "\ncafé\n").encode("latin-1"),
    "colours": lambda text: re.sub(r"( \w+)", "\x1b[1;32m\\1\x1b[0m", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no last line end": lambda text: text.rstrip().encode(),
    "stray bytes": lambda text: text.encode().replace(b"\n", b"\n\xff\xfe\x00\n"),
    "progress bars": lambda text: text.replace("\n", "\n 5%|█ | 5/99 [00:01<00:19]\r").encode(),
    "zeros first": lambda text: bytes(600_000) + text.encode(),
    "many blocks": lambda text: text.replace("\n", "\n" + "x" * 30_011 + "\n").encode(),
}


@timed
@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved_the_result_is_the_same(tmp_path, trainer, form):
    clean = crashed_and_resumed(trainer).write(tmp_path / "clean" / "log")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "log").write_bytes(SAVED_AS[form](clean.read_text()))
    assert read(tmp_path / "other") == read(clean)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-16-le", "utf-16-be"])
def test_a_log_in_another_encoding_is_left_out_with_the_cause(tmp_path, encoding):
    log = tmp_path / "log"
    log.write_text(crashed_and_resumed(Titan).take(), encoding)
    # In a folder, only its byte order mark tells it from a checkpoint.
    for path in [log] if encoding.endswith("e") else [log, tmp_path]:
        said = []
        assert list(open_logs(path, said=said).read()) == []
        advice = "if it is a log, unpack it or save it as UTF-8"
        assert said == [f"left out {log}: it is not UTF-8 text; {advice}"]


@timed
def test_a_file_that_is_cut_or_damaged_anywhere_is_read(tmp_path, trainer):
    rng, whole = random.Random(0), crashed_and_resumed(trainer).take().encode()
    for _ in range(40):
        data = bytearray(whole[: rng.randrange(len(whole) // 3, len(whole))])
        data[rng.randrange(len(data))] = 255
        (tmp_path / "log").write_bytes(data)
        assert 20 < read(tmp_path / "log")["highest_surviving_step"] < 100


@timed
def test_several_runs_in_a_file_are_all_listed(tmp_path, trainer):
    output = trainer(target=30)
    for seconds in 1, 2:
        output.start().train(30, seconds).finish().wait(40)
    job = read(output.start().train(10).write(tmp_path / "log"))
    assert (job["disruptions"], job["started_at"]) == (0, EPOCH + 210)
    runs = [(run["started_at"], run["state"], run["steps_done"]) for run in job["earlier_runs"]]
    assert runs == [(EPOCH, "finished", 30), (EPOCH + 90, "finished", 30)]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([*traceback("StopIteration", "[rank2]: "), WATCHDOG], "data"),
        ([WATCHDOG, *traceback("RuntimeError: overflow")], "collective_timeout"),
        (traceback("google.api_core.exceptions.NotFound: 404"), "exception"),
        (traceback("KeyError: 3", file="/x/orbax/checkpoint/a.py"), "checkpoint"),
        (traceback("XlaRuntimeError: RESOURCE_EXHAUSTED: hbm"), "out_of_memory"),
        (
            traceback("RuntimeError: CUDA error: uncorrectable ECC error", "9: [default3]:"),
            "hardware",
        ),
        (traceback("AssertionError: Rank 1: found NaN in local grad norm"), "numerics"),
        (["OSError: [Errno 28] No space left on device"], "disk_full"),
        (["NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."], "hardware"),
        (["srun: error: n1: task 3: Killed"], "killed"),
        (["srun: error: n1: task 3: Killed", "error: Detected 1 oom_kill event"], "out_of_memory"),
        (["srun: error: n1: task 3: Exited with exit code 1", WATCHDOG], "unknown"),
        ([" DUE TO PREEMPTION"], "preempted"),
        ([" DUE TO NODE FAILURE"], "hardware"),
        (["  what():  CUDA error: an illegal memory access was encountered"], "exception"),
        (
            ["CheckpointException: ranks", *traceback("OSError: No space left on device")],
            "disk_full",
        ),
        ([" DUE TO TASK FAILURE", "Received 15 death signal, shutting down"], "unknown"),
        ([" DUE TO TASK FAILURE", *traceback(OOM)], "out_of_memory"),
        (["Received 15 death signal, shutting down", " DUE TO TIME LIMIT"], "time_limit"),
        (["Training stopped: Job is preempted."], "preempted"),
        (["Training stopped: Job received termination signal (SIGTERM)."], "preempted"),
        (["[process=0] Saving checkpoint at step 9 due to preemption."], "preempted"),
        (["Training stopped: the data has run out"], "unknown"),
        ([" DUE to SIGNAL Terminated"], "cancelled"),
        ([" DUE TO JOB REQUEUE"], "preempted"),
        (["Exception ignored in: <function f>", *traceback("TypeError: no")], None),
        (["UserWarning: may run out of memory, ImportError('x')", "nan iterations: 0 loss"], None),
    ],
)
@pytest.mark.parametrize("name", ["7.out", "7.err"])
def test_the_cause_is_the_first_fatal_error_after_the_last_progress(tmp_path, lines, reason, name):
    output = Megatron()
    harmless = [*traceback("ModuleNotFoundError: No module named 'x'"), f"{output.stamp()} hello"]
    output.start().train(30).write(tmp_path / "7.out")
    lines = [slurm(output, line) if line.startswith(" DUE") else line for line in lines]
    before = (tmp_path / name).read_text().splitlines() if name == "7.out" else []
    (tmp_path / name).write_text("\n".join([*harmless, *before, *lines, ""]))
    Megatron(start=EPOCH - 900).start().write(tmp_path / "6.out")
    job = read(tmp_path)
    assert job["recent_disruptions"][0]["reason"] == "unknown"
    assert (job["last_failure"]["reason"] if job["state"] != "training" else None) == reason


def test_steps_may_follow_a_notice(tmp_path):
    output = Titan().start().train(30)
    output.say(slurm(output, " DUE TO PREEMPTION")).train(5).save(3)
    job = read(output.write(tmp_path / "log"))
    assert (job["state"], job["last_failure"]["reason"], job["steps_done"]) == (
        "down",
        "preempted",
        35,
    )


@pytest.mark.parametrize(
    ("why", "state"),
    [("`next(self.data_iterator)` failed", "failed"), ("Target loss 2 is achieved.", "finished")],
)
def test_maxtext_prints_its_last_step_after_it_has_stopped(tmp_path, why, state):
    output = MaxText().start().train(30).wait(2).log(f"Training stopped: {why}").train(1, 0.004)
    job = read(output.write(tmp_path / "log"))
    assert (job["state"], job["disruptions"]) == (state, 0)


FULL = traceback("OSError: [Errno 28] No space left on device")
BUG = traceback("ValueError: no")
BUSY = traceback("OSError: busy: .nfs01", file="/lib/python3.11/multiprocessing/util.py")
DIED = "srun: error: n1: task 3: Exited with exit code 1"
LIMIT = " DUE TO TIME LIMIT"
SAVING = " 0: saving checkpoint at iteration     100 to /ckpt"
SAVED = " 0:   successfully saved checkpoint from iteration     100 to /ckpt"
TESTED = " 7:  validation loss at iteration 100 on test set | lm loss value: 2.5 |"


@pytest.mark.parametrize(
    ("trainer", "printed", "errors", "state", "reason"),
    [
        (Megatron, [], FULL, "failed", "disk_full"),
        (Megatron, [SAVING], FULL, "failed", "disk_full"),
        (Megatron, [SAVING], BUG, "failed", "exception"),
        (Megatron, [SAVING], [LIMIT], "down", "time_limit"),
        (Megatron, [SAVING], ["srun: error: n1: task 3: Killed"], "failed", "killed"),
        (Megatron, [SAVING, SAVED], [*traceback("StopIteration"), DIED], "failed", "data"),
        (Megatron, [SAVING, SAVED], [WATCHDOG], "failed", "collective_timeout"),
        (Megatron, [SAVING, SAVED], [LIMIT], "finished", None),
        (Megatron, [SAVING, SAVED], ["  what():  driver shutting down", DIED], "finished", None),
        (Megatron, [SAVING, SAVED, TESTED], [*BUG, DIED], "finished", None),
        (Megatron, [SAVING, SAVED], BUSY, "finished", None),
        (MaxText, [], FULL, "failed", "disk_full"),
        (MaxText, [], [*BUG, DIED], "failed", "exception"),
        (MaxText, [], [LIMIT], "finished", None),
        (Titan, [], [*FULL, DIED], "failed", "disk_full"),
        (Titan, [], [*BUG, DIED], "finished", None),
    ],
)
@pytest.mark.parametrize("name", ["7.out", "7.err"])
def test_an_error_after_the_last_step(tmp_path, trainer, printed, errors, state, reason, name):
    output = trainer().start().train(100).finish().say(*printed).wait(9)
    errors = [slurm(output, line) if line == LIMIT else line for line in errors]
    output.write(tmp_path / "7.out")
    with (tmp_path / name).open("a") as file:
        print(*errors, sep="\n", file=file)
    job = read(tmp_path)
    assert (job["state"], (job["last_failure"] or {}).get("reason")) == (state, reason)


def test_torchtitan_is_stopped_in_its_last_save(tmp_path):
    output = Titan().start().train(100).log("Saving a full checkpoint at last step, step 100.")
    assert read(output.write(tmp_path / "7.out"))["state"] != "finished"
    output.wait(9).say(slurm(output, LIMIT)).write(tmp_path / "7.err")
    assert read(tmp_path)["last_failure"]["reason"] == "time_limit"


def test_maxtext_fails_after_it_has_reached_its_target_loss(tmp_path):
    output = MaxText().start().train(30).log("Training stopped: Target loss 2 is achieved.")
    assert read(output.say(*FULL).write(tmp_path / "log"))["last_failure"]["reason"] == "disk_full"


def test_errors_that_a_run_survived_do_not_spoil_it_and_its_last_save_counts(tmp_path):
    output = Megatron().start().train(100).say(*BUG).finish().say(SAVING).save(7).say(SAVED)
    output.write(tmp_path / "7.out")
    output.say(*BUG, *FULL).write(tmp_path / "7.err")
    job = read(tmp_path)
    assert (job["state"], job["cumulative"]["badput_seconds"][SAVE]) == ("finished", 7)


def test_megatrons_own_time_limit_is_no_success(tmp_path):
    output = Megatron().start().train(30, every=10).save(5).at("exiting program after 23.1 minutes")
    job = read(output.write(tmp_path / "log"))
    assert (job["state"], job["last_failure"]["reason"]) == ("down", "time_limit")
    assert job["steps_done"] == 30
    assert job["last_failure"]["evidence"] == "the trainer left before its last step (log, line 9)"


@pytest.mark.parametrize(
    ("lines", "evidence"),
    [
        (traceback("ValueError: bad row: jane@example.com"), "ValueError (train.py:7)"),
        (traceback("Jane: hello"), "an error (train.py:7)"),
        (traceback("jane.doe: hello"), "an error (train.py:7)"),
        (traceback("Jane"), "an error (train.py:7)"),
        (traceback("StopIteration: Jane"), "StopIteration (train.py:7)"),
        (traceback("google.api_core.exceptions.NotFound: Jane"), "NotFound (train.py:7)"),
        (traceback("KeyError: 3", file="jane@example.com"), "KeyError (log, line 9020)"),
        (
            ["OSError: No space left on device: Jane"],
            "OSError: No space left on device (log, line 9017)",
        ),
        (["Jane: found NaN in Jane's grad"], "a loss or gradient is not finite (log, line 9017)"),
        (["hi", "F0528 a.cc:1] Check failed: x == Jane"], "Check failed (log, line 9018)"),
        (["Training stopped: Jane said so"], "Training stopped (log, line 9017)"),
    ],
)
def test_evidence_quotes_nothing_of_the_log(tmp_path, lines, evidence):
    output = Titan().start().say(*["x" * 99] * 9_000).train(5).say(*lines)
    assert read(output.write(tmp_path / "log"))["last_failure"]["evidence"] == evidence


def test_a_missing_file_is_a_warning(tmp_path):
    output = Megatron()
    output.start().train(20).write(tmp_path / "1.out")
    output.wait(900).start(resumed=70).train(20).write(tmp_path / "3.out")
    assert re.search(r"about (4\d|50) steps past", read(tmp_path)["warnings"][0]["message"])


def test_local_times_through_the_hour_that_comes_twice(tmp_path):
    start = datetime(2025, 10, 26, 0, 30, tzinfo=UTC).timestamp()
    output = Titan(start=start - 20, offset_hours=2).start().train(29, 60)
    output.offset_hours = 1
    said = []
    job = read(output.train(40, 60).write(tmp_path / "log"), zone=ZoneInfo("CET"), said=said)
    assert (job["as_of"], job["cumulative"]["productive_seconds"], said) == (output.now, 4140, [])


def test_times_without_a_zone_are_said_to_be_read_as_utc(tmp_path):
    said = []
    read(Titan().start().train(9).write(tmp_path / "log"), said=said)
    assert "read as UTC" in said[0]


def test_a_log_without_a_year_is_from_before_its_file_was_written(tmp_path):
    start = datetime(2023, 12, 31, 23, 59, tzinfo=UTC).timestamp()
    path = MaxText(start=start).start().train(100).write(tmp_path / "log")
    os.utime(path, (start + 200 * 86_400,) * 2)
    job = read(path)
    assert (job["started_at"], job["as_of"]) == (start, start + 220)


@pytest.mark.parametrize(
    "write_time",
    [
        str,
        lambda seconds: seconds * 1000,
        lambda seconds: datetime.fromtimestamp(seconds, ZoneInfo("Asia/Kolkata")).isoformat(),
        lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%m/%d/%Y %H:%M:%S}",
    ],
)
def test_a_pattern_reads_any_other_text(tmp_path, write_time):
    def lines(start, steps):
        return [f"<{write_time(start + 10 * n)}> at {step:g}" for n, step in enumerate(steps)]

    first, second = range(999_000, 1_000_001, 100), range(999_600, 1_000_001, 100)
    text = [*lines(EPOCH, first), *traceback("MemoryError"), *lines(EPOCH + 500, second)]
    # The last line was cut off.
    (tmp_path / "log").write_text("\n".join([*text, f"<{write_time(EPOCH + 550)}> at 10"]))
    given = pattern_format(r"^<(?P<time>.*)> at (?P<step>\S+)$")
    job = read(tmp_path / "log", format=given)
    assert (job["highest_surviving_step"], job["cumulative"]["steps_lost"]) == (10**6, 400)
    assert [each["reason"] for each in job["recent_disruptions"]] == ["out_of_memory"]


def test_a_folder_is_searched_and_what_is_no_log_is_passed_over(tmp_path):
    log = crashed_and_resumed(Titan).write(tmp_path / "logs" / "log")
    (tmp_path / "weights.bin").write_bytes(random.Random(0).randbytes(100_000))
    (tmp_path / "config.json").write_text('{\n "job_name": "other",')
    (tmp_path / "README").write_text("Starting job: by hand\n")
    (tmp_path / "empty").touch()
    (tmp_path / "gone").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    assert read(tmp_path, log) == read(log)
