"""A log gives the same figures however it was prefixed, rotated or compressed."""

import bz2
import gzip
import lzma
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from goodstream.ingest.logs.files import zstd
from goodstream.ingest.reader import LogError
from support.read_logs import open_logs, read, snapshot_of
from support.simulated.outputs import (
    HuggingFace,
    MaxText,
    Megatron,
    NewTitan,
    OldMegatron,
    Titan,
    traceback,
)

OOM = traceback("torch.OutOfMemoryError: CUDA out of memory.", "[rank3]: ")


def crashed_and_resumed(trainer, error=OOM):
    output = trainer(target=20).start().train(10).save(6).train(5).say(*error).wait(300)
    return output.start(resumed=10).train(10).finish()


def test_torchtitan_starts_with_its_version(tmp_path):
    new = read(crashed_and_resumed(NewTitan).write(tmp_path / "new" / "log"))
    old = read(crashed_and_resumed(Titan).write(tmp_path / "old" / "log"))
    assert new["recent_disruptions"] == old["recent_disruptions"]
    assert new["cumulative"]["badput_seconds"] == old["cumulative"]["badput_seconds"]
    assert new["settings"]["tokens_per_step"] == 8192


@pytest.mark.parametrize("code", ["\x1b(B\x1b[m", "\x1b[m\x0f", "\x1b[38:5:208m"])
def test_colours_as_tput_writes_them(tmp_path, code):
    clean = crashed_and_resumed(Titan).write(tmp_path / "clean" / "log")
    (tmp_path / "log").write_text(clean.read_text().replace("INFO", f"\x1b[32mINFO{code}"))
    assert read(tmp_path / "log") == read(clean)


ROOT_CAUSE = [
    *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
    "Root Cause (first observed failure):",
    "[0]:",
    "  host      : node7",
    "  rank      : 9 (local_rank: 1)",
    "  exitcode  : 1 (pid: 77)",
    "  traceback : Traceback (most recent call last):",
    '    File "/code/train.py", line 7, in run',
    "  StopIteration",
]
HARMLESS = ["Exception ignored in: <function f>", *traceback("TypeError: no")]


@pytest.mark.parametrize(
    "prefix",
    [
        "[pod/x/main] ",
        "[1,0]<stdout>:",
        "trainer-1  | ",
        "[0] ",
        "llama-worker-abcde main ",
        "May 28 20:26:{second:02} node python[77]: ",
    ],
)
@pytest.mark.parametrize(
    ("error", "reason"),
    [(OOM, "out_of_memory"), ([*HARMLESS, *ROOT_CAUSE], "data"), (HARMLESS, "unknown")],
)
def test_any_launchers_prefix(tmp_path, prefix, error, reason):
    output = crashed_and_resumed(Titan, error)
    lines = [prefix.format(second=n % 60) + line for n, line in enumerate(output.lines)]
    clean = read(output.write(tmp_path / "clean" / "log"))
    assert read(output.say(*lines).write(tmp_path / "log")) == clean
    assert clean["recent_disruptions"][0]["reason"] == reason


@pytest.mark.parametrize("trainer", [Megatron, OldMegatron, Titan, MaxText, HuggingFace])
def test_a_log_that_was_rotated_anywhere(tmp_path, trainer):
    log = crashed_and_resumed(trainer).write(tmp_path / "train.log")
    whole, data = read(log), log.read_bytes()
    for part in range(2, 16):
        first, second = len(data) * part // 32, len(data) * part // 16
        (tmp_path / "train.log.10.gz").write_bytes(gzip.compress(data[:first]))
        (tmp_path / "train.log.9").write_bytes(data[first:second])
        log.write_bytes(data[second:])
        assert read(tmp_path) == whole


@pytest.mark.parametrize("name", ["train.1.log", "train.log-20260528", "train.log.2026-05-28.gz"])
def test_the_other_names_of_a_rotated_log(tmp_path, name):
    output = Titan().start().train(100)
    older = output.write(tmp_path / name)
    assert read(output.finish().write(tmp_path / "train.log"), older)["state"] == "finished"


def test_a_followed_log_is_rotated_before_its_last_line(tmp_path):
    output, log = Titan().start().train(30), tmp_path / "log"
    logs = open_logs(output.write(log))
    events = list(logs.follow(time.time()))
    log.rename(tmp_path / "log.1")
    output.finish().write(log)
    assert snapshot_of([*events, *logs.follow(time.time() + 900)])["state"] == "finished"


@pytest.mark.parametrize("trainer", [Megatron, OldMegatron, HuggingFace])
def test_ranks_logs_with_such_names_are_not_joined(tmp_path, trainer):
    for name in "log.0", "log.1":
        log = trainer().start().train(50).save(5).train(50).finish().write(tmp_path / name)
    job = read(tmp_path)
    assert (job["cumulative"], job["earlier_runs"]) == (read(log)["cumulative"], [])


def test_attempts_with_such_names_keep_their_own_errors(tmp_path):
    output = Titan().start().train(30)
    output.write(tmp_path / "7.out.1")
    output.say(*OOM).write(tmp_path / "7.err.1")
    output.wait(300).start().train(30).write(tmp_path / "7.out")
    output.say("hello").write(tmp_path / "7.err")
    assert read(tmp_path)["recent_disruptions"][0]["reason"] == "out_of_memory"


@pytest.mark.parametrize("library", [bz2, lzma, zstd])
def test_compressed_whole_cut_off_and_damaged(tmp_path, library):
    clean = crashed_and_resumed(Titan).write(tmp_path / "clean" / "log")
    data, log, said = library.compress(clean.read_bytes()), tmp_path / "log", []
    log.write_bytes(data)
    assert read(log) == read(clean)
    log.write_bytes(data + data[:30])
    assert read(log, said=said) == read(clean)
    assert "is cut off" in said[0]
    log.write_bytes(data[:6] + b"\xff" * 900)
    with pytest.raises(LogError, match="log: "):
        read(log)


def test_a_file_that_may_be_a_log_is_named_if_it_is_left_out(tmp_path):
    said = []
    for name in "1.log.lz4", "weights.bin":
        (tmp_path / name).write_bytes(b"\x04\x22\x4d\x18" + bytes(range(256)))
    Titan().start().train(9).write(tmp_path / "2.log")
    read(tmp_path, said=said, zone=UTC)
    assert [each.partition(": ")[0] for each in said] == [f"left out {tmp_path / '1.log.lz4'}"]


def test_text_that_may_be_a_log_is_named_if_it_has_no_steps(tmp_path):
    for name in "1.log", "notes.txt":
        (tmp_path / name).write_text("it 1 done\n")
    Titan().start().train(9).write(tmp_path / "2.log")
    logs = open_logs(tmp_path, zone=UTC)
    list(logs.read())
    assert [file.path.name for file, _ in logs.without_steps()] == ["1.log"]


def test_compressed_standard_error_belongs_to_its_plain_output(tmp_path):
    output = Titan().start().train(30)
    output.write(tmp_path / "7.out")
    (tmp_path / "7.err.xz").write_bytes(lzma.compress("\n".join(OOM).encode()))
    output.wait(300).start().train(30).write(tmp_path / "8.out")
    assert read(tmp_path)["recent_disruptions"][0]["reason"] == "out_of_memory"


@pytest.mark.parametrize("error", [OOM, OOM[-1:]])
def test_standard_error_may_begin_with_a_line_of_json(tmp_path, error):
    output = Megatron().start().train(9)
    paths = (
        output.write(tmp_path / "7.out"),
        output.say('{"a": 1}', *error).write(tmp_path / "7.err"),
    )
    assert read(tmp_path) == read(*paths)
    assert read(tmp_path)["last_failure"]["reason"] == "out_of_memory"


@pytest.mark.parametrize("ranks", ["a", "ab"])
def test_a_restart_in_the_hour_that_comes_twice(tmp_path, ranks):
    """It stops at 02:40 in summer time, and starts again at 02:10 in winter time."""
    start, said = datetime(2025, 10, 25, 23, 40, tzinfo=UTC).timestamp(), []
    for rank in ranks:
        output = Titan(start=start, offset_hours=2).start().train(60, 60)
        output.write(tmp_path / f"1{rank}.log")
        output.offset_hours = 1
        output.wait(1_800).start(resumed=60).train(40, 60).finish()
        output.write(tmp_path / f"2{rank}.log")
    job = read(tmp_path, zone=ZoneInfo("CET"), said=said)
    assert (job["as_of"], job["cumulative"]["productive_seconds"]) == (output.now, 6_000)
    assert "02:10, which came twice in CET; it is read as CET" in said[0]


def test_both_streams_were_rotated_in_a_traceback(tmp_path):
    output, error = Titan().start().train(30), traceback("StopIteration")
    output.write(tmp_path / "7.out.1")
    output.train(30).write(tmp_path / "7.out")
    output.say(*error[:2]).write(tmp_path / "7.err.1")
    output.say(*error[2:]).write(tmp_path / "7.err")
    assert read(tmp_path)["last_failure"]["evidence"] == "StopIteration (train.py:7)"


def test_standard_error_was_rotated_after_its_error(tmp_path):
    output = Titan().start().train(30)
    output.write(tmp_path / "7.out")
    output.say(*OOM).write(tmp_path / "7.err.1")
    output.say("srun: error: n1: task 3: Exited with exit code 1").write(tmp_path / "7.err")
    assert read(tmp_path)["last_failure"]["reason"] == "out_of_memory"


@pytest.mark.parametrize("trainer", [Megatron, MaxText, Titan, HuggingFace])
def test_a_log_copied_from_a_web_page_with_no_break_spaces(tmp_path, trainer):
    clean = crashed_and_resumed(trainer).write(tmp_path / "clean" / "log")
    (tmp_path / "log").write_text(clean.read_text().replace(" ", "\N{NO-BREAK SPACE}"))
    assert read(tmp_path / "log") == read(clean)


@pytest.mark.parametrize(
    "data",
    [
        '{"job_name": "a", "job_start_time": 1780000000}',
        '[\n {"jsonPayload": {"job_name": "a", "job_start_time": 1780000000}}\n]',
        '{"_step": 1, "_timestamp": 1780000000}',
        '{"current_steps": 1, "elapsed_time": "0:00:01"}',
        '{\n "apiVersion": "v1",\n "items": []\n}',
        "JobID|Submit|Start|End|State|AllocTRES",
    ],
)
def test_lines_before_a_commands_output_are_named_as_the_cause(tmp_path, data):
    (path := tmp_path / "saved").write_text(f"nohup: ignoring input\n\n{data}\n")
    said = []
    assert list(open_logs(path, said=said).read()) == []
    assert said == [f"{path}: what begins at line 3 is read only if you remove the lines before it"]
