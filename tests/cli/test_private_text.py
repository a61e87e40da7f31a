"""An error's message may hold training data, so it reaches nothing that leaves the trainer."""

import contextlib
import re
import socket
import sys
import time
import zlib
from base64 import b64decode
from urllib.request import urlopen

import pytest

from goodstream.storage.results import Results
from support.commands import goodstream
from support.launched import run, under_exec
from support.services.local_mode import eventually, up
from support.services.webhook import chat
from support.simulated.outputs import Titan, traceback

ADDRESS = "jane@example.com"
SCRIPT = f"""\
import sys, time
from goodstream.trainers import goodput_job

with goodput_job({{"run_name": sys.argv[1], "enable_goodput_recording": True}}) as recorder:
    for step in range(30):
        recorder.record_step_start_time(step)
        time.sleep(0.01)
    raise ValueError("bad row: {ADDRESS}")
"""
EVIDENCE = "ValueError (train.py:8)"


def unpacked(data):
    """The bytes, and what is compressed or in base64 anywhere within them."""
    yield data
    for word in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data):
        with contextlib.suppress(ValueError):
            yield b64decode(word)
    for start, byte in enumerate(data):
        if byte in b"\x1f\x78":
            with contextlib.suppress(zlib.error):
                yield zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(data[start:])


def files_with(text, folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [
        file for file in files if any(text.encode() in each for each in unpacked(file.read_bytes()))
    ]


@pytest.mark.slow
def test_an_address_in_an_error_is_in_no_event_object_metric_page_or_message(tmp_path):
    script, folder, said = tmp_path / "train.py", tmp_path / "up", tmp_path / "stderr"
    script.write_text(SCRIPT)
    log = Titan(start=time.time() - 90).start().train(30)
    log.say(*traceback(f"ValueError: bad row: {ADDRESS}")).write(tmp_path / "logged" / "1.out")
    jobs = "launched", "logged", "recorded"

    with (
        chat() as hook,
        said.open("w") as stderr,
        up(folder, "--webhook", hook.url, "--dashboard-port", "0", stderr=stderr) as local,
    ):
        dashboard = re.search(r"dashboard at (http://[\w.:]+)", said.read_text())[1]
        topic, results = local.env["GOODSTREAM_DESTINATION"], Results(str(folder / "bucket"))
        run(sys.executable, script, "recorded", status=1, env=local.env)
        run(*under_exec(topic), sys.executable, script, "launched", status=1, env=local.env)
        done = goodstream("publish", tmp_path / "logged", "--timezone", "UTC", env=local.env)
        assert done.returncode == 0, done.stderr
        eventually(lambda: "".join(hook.texts).count("ValueError") >= len(jobs), 300)
        told = [results.job(job).last_failure for job in jobs]
        routes = "", "usage", "metrics", *(f"job?name={job}" for job in jobs)
        pages = [urlopen(f"{dashboard}/{route}").read().decode() for route in routes]
        assert local.stop() == 0

    # A message or a page may escape the @.
    assert [each for each in (*hook.texts, *pages) if "jane" in each] == []
    assert files_with(ADDRESS, folder) == []
    assert [each.reason for each in told] == ["exception"] * len(jobs)
    # The same search does find what is sent, also inside the compressed objects.
    assert (EVIDENCE in pages[-1], EVIDENCE in "".join(hook.texts)) == (True, True)
    places = {
        file.relative_to(folder / "bucket").parts[0]
        for file in files_with(EVIDENCE, folder / "bucket")
    }
    assert places >= {"jobs", "ledgers", "events"}


@pytest.mark.slow
@pytest.mark.parametrize("has_launcher", [True, False])
def test_nor_is_it_in_the_spool(tmp_path, spool_folder, has_launcher):
    (tmp_path / "train.py").write_text(SCRIPT)
    topic = "projects/p/topics/t"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "PUBSUB_EMULATOR_HOST": f"127.0.0.1:{silent.getsockname()[1]}",
            "GOODSTREAM_DESTINATION": topic,
        }
        before = under_exec(topic) if has_launcher else []
        run(*before, sys.executable, tmp_path / "train.py", "job", status=1, env=env)
    assert files_with(ADDRESS, spool_folder) == []
    assert files_with(EVIDENCE, spool_folder) != []
