import os
import signal
import sys
import time

import pytest

from goodstream.cli.main import main
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.bucket import open_bucket
from goodstream.storage.results import Results
from goodstream.storage.snapshots import snapshot_object
from support.commands import GOODSTREAM
from support.launched import started, under_exec
from support.services.local_mode import eventually, up
from support.services.webhook import SECRET, chat

TRAINER = """
import itertools, os, sys, time
from goodstream.trainers import GoodputConfig, goodput_job

with goodput_job(GoodputConfig(run_name="llama", enable_goodput_recording=True)) as recorder:
    print(os.getpid(), flush=True)
    for step in itertools.count(int(sys.argv[1])):
        recorder.record_step_start_time(step)
        time.sleep(0.1)
"""


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "set GOODSTREAM_WEBHOOK"),
        (["URL"], "takes only options"),
        (["--webhook", f"127.0.0.1/{SECRET}"], "--webhook: it is not a URL"),
        (["--webhook", "URL", "--min-goodput", "101"], "not a percentage"),
        (["--webhook", "URL"], "there is no folder"),
    ],
)
def test_bad_usage_exits_2_without_the_url(tmp_path, flags, words, monkeypatch, capsys):
    # The handlers would outlive the command.
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with chat() as server:
        flags = [server.url if each == "URL" else each for each in flags]
        argv = ["goodstream", "watch", "--bucket", str(tmp_path / "missing"), *flags]
        monkeypatch.setattr(sys, "argv", argv)
        with pytest.raises(SystemExit) as stopped:
            main()
    out, err = capsys.readouterr()
    assert stopped.value.code == 2
    assert words in err
    assert SECRET not in out + err


def test_it_takes_the_variable_retries_and_ends_on_sigterm(tmp_path):
    now = time.time()
    down = JobSnapshot(version=1, job="a", state="down", as_of=now, last_event_at=now - 170)
    stored = snapshot_object(down)
    open_bucket(tmp_path).write(stored.name, stored.data)
    with chat() as server:
        server.refusals.append((500, {}))
        command = [*GOODSTREAM, "watch", "--bucket", tmp_path]
        with started(*command, env={"GOODSTREAM_WEBHOOK": server.url}) as process:
            eventually(lambda: server.texts)
            process.terminate()
            output, _ = process.communicate(timeout=30)
    assert process.returncode == 0
    assert server.texts[0].startswith("`a` is down.")
    assert "it answered 500; trying again" in output
    assert SECRET not in output


@pytest.mark.slow
def test_up_tells_of_a_kill_and_of_the_return(tmp_path):
    with chat() as server, up(tmp_path, "--webhook", server.url) as local:
        env = local.env | {"GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "0.5"}
        launcher = under_exec(env["GOODSTREAM_DESTINATION"], "--job", "llama")
        results = Results(env["GOODSTREAM_BUCKET"])
        with started(*launcher, sys.executable, "-c", TRAINER, 0, env=env) as process:
            pid = int(next(line for line in process.stdout if line.strip().isdigit()))
            eventually(lambda: (job := results.job("llama")) and job.steps_done > 60)
            assert server.texts == []
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: server.texts)
        resumed = results.job("llama").steps_done - 5
        with started(*launcher, sys.executable, "-c", TRAINER, resumed, env=env):
            eventually(lambda: server.texts[1:])
            assert local.stop(signal.SIGTERM) == 0
    killed, back = server.texts
    assert killed.startswith("`llama` has failed.")
    assert "Reason: `killed on " in killed
    assert "SIGKILL" in killed
    assert back.startswith("`llama` is training again. It lost ")
