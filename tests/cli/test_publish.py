"""`publish`, and the flags and messages of the commands that read trainers' output."""

import json
import os
import pty
import socket
import subprocess
import time

import pytest

from goodstream.storage.results import Results
from support import commands
from support.commands import GOODSTREAM
from support.in_process import goodstream
from support.launched import snapshots, started
from support.ledgers import write_log
from support.services.local_mode import eventually, up
from support.simulated.outputs import Megatron, Titan, traceback
from support.simulated.simulator import EPOCH, SimulatedJob

TOPIC = "projects/p/topics/t"


def two_runs(folder):
    output = Megatron(target=30).start().train(30).finish().wait(60).start().train(20)
    return output.say(*traceback("ValueError: <b>")).write(folder / "<i>llama" / "7.out")


def test_a_file_gets_what_replay_reads_however_often(tmp_path):
    folder = two_runs(tmp_path).parent
    (expected,) = snapshots(folder)
    for _ in range(2):
        done = goodstream("publish", folder, "--destination", folder / "events.jsonl")
        assert done.stdout.startswith("<i>llama: published "), done.stderr
    assert snapshots(folder / "events.jsonl") == [expected]
    assert (expected["job"], len(expected["earlier_runs"])) == ("<i>llama", 1)


def test_the_table_and_the_report_list_earlier_runs_and_the_format(tmp_path):
    log = two_runs(tmp_path)
    table = goodstream("replay", log, "--job", "mine").stdout
    assert goodstream("report", log, "--out", tmp_path / "a.html").returncode == 0
    page = (tmp_path / "a.html").read_text()
    assert table.startswith("mine: failed at step 20")
    for shown in table, page:
        assert ("Earlier run" in shown, "Megatron-LM output" in shown) == (True, True)
    assert ("<i>llama" in page, "ValueError: <b>" in page) == (False, False)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "torchtitan output, MaxText output, Hugging Face output, TensorBoard files"),
        ([], "--pattern '"),
        (["--pattern", "(?P<time>"], "--pattern: not a regular expression: missing )"),
        (["--pattern", "(?P<time>.)"], "no group named step"),
        (["--pattern", r"(?P<time>\S+) it (?P<step>\d+)"], "the time 'noon' is not like"),
        (["--pattern", r"(?P<time>\d+) (?P<step>zzz)"], "--pattern must match"),
        (["--timezone", "Mars/Olympus"], "no IANA time zone"),
        (["--timezone", "../etc"], "no IANA time zone"),
        (["--job", " "], "--job: the job name must be"),
    ],
)
def test_text_that_cannot_be_read_is_exit_2_with_the_cause(tmp_path, flags, words):
    (tmp_path / "log").write_text("noon it 5\n")
    done = goodstream("replay", tmp_path / "log", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("age_days", "flags", "words"),
    [
        (40, [], "`goodstream replay`"),
        (0.3, [], "give --timezone"),
        (0.3, ["--follow"], "give --timezone"),
        (-0.3, ["--timezone", "UTC"], "in the future"),
        (-0.3, ["--timezone", "UTC", "--follow"], "in the future"),
    ],
)
def test_what_the_pipeline_would_reject_or_misdate_is_not_sent(tmp_path, age_days, flags, words):
    log = Titan(start=time.time() - age_days * 86_400).start().train(5).write(tmp_path / "log")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"PUBSUB_EMULATOR_HOST": f"127.0.0.1:{silent.getsockname()[1]}"}
        done = commands.goodstream("publish", log, "--destination", TOPIC, *flags, env=env)
    assert (done.returncode, words in done.stderr, "was sent" in done.stderr) == (2, True, True)


def test_a_log_without_a_zone_is_not_added_to_other_events_of_its_job(tmp_path, path):
    write_log(path, SimulatedJob("llama").start().train(9).entries)
    before, output = path.read_bytes(), Titan(start=EPOCH + 900, offset_hours=2)
    log = output.start(resumed=9).train(5).write(tmp_path / "llama" / "log")
    done = goodstream("publish", log, "--destination", path)
    assert (done.returncode, "give --timezone" in done.stderr) == (2, True)
    assert path.read_bytes() == before
    assert goodstream("publish", log, "--destination", path, "--timezone", "CET").returncode == 0
    assert snapshots(path)[0]["as_of"] == output.now


def test_a_setting_publishes_the_reason_alone(tmp_path, path):
    log = Titan().start().train(5).say("srun: error: n1: task 3: Killed").write(tmp_path / "log")
    goodstream("publish", log, "--destination", path, env={"GOODSTREAM_SEND_EVIDENCE": "false"})
    told = snapshots(path)[0]["last_failure"]
    assert (told["reason"], told["evidence"], told["host"]) == ("killed", "", "")


def test_a_log_is_never_its_own_destination(tmp_path):
    log = two_runs(tmp_path)
    before = log.read_bytes()
    for source in log, log.parent:
        assert goodstream("publish", source, "--destination", log).returncode == 2
    assert log.read_bytes() == before


def test_a_slow_read_shows_a_bar_on_a_terminal(tmp_path):
    theirs, ours = pty.openpty()
    command = [*GOODSTREAM, "replay", "/dev/stdin", "--job", "a", "--timezone", "UTC", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": ours}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, text=True, **pipes) as child:
        output = Megatron(target=10**6).start()
        for _ in range(2):
            child.stdin.write(output.train(2_000).take())
            time.sleep(0.6)
        printed, _ = child.communicate()
    assert b"Reading" in os.read(theirs, 10_000)
    assert json.loads(printed)["steps_done"] == 4_000


@pytest.mark.slow
def test_up_and_follow_monitor_a_job_live(tmp_path):
    output, folder = Titan(start=time.time() - 700), tmp_path / "llama"
    log = output.start().train(30).save(5).write(folder / "1.out")
    with up(tmp_path / "up") as local:
        results = Results(local.env["GOODSTREAM_BUCKET"])

        def reaches(step):
            return eventually(
                lambda: (job := results.job("llama")) and job.steps_done == step and job
            )

        command = [*GOODSTREAM, "publish", folder, "--follow", "--timezone", "UTC"]
        with started(*command, env=local.env) as follower:
            reaches(30)
            log.rename(folder / "1.out.1")
            output.train(20).say(*traceback("MemoryError")).write(log)
            os.utime(log, (output.now, output.now))
            eventually(lambda: results.job("llama").state == "failed")
            output.wait(200).start(resumed=30).train(70).finish().write(folder / "2.out")
            live = reaches(100)
            follower.terminate()
            assert follower.wait(60) == 0
    (replayed,) = snapshots(folder)
    assert (live.state, live.last_failure.reason) == ("finished", "out_of_memory")
    assert live.cumulative.goodput_percent == replayed["cumulative"]["goodput_percent"]
    assert live.cumulative.steps_lost == replayed["cumulative"]["steps_lost"] == 20
