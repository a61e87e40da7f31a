"""Jobs that the pipeline cannot report on must not pass for healthy, or go missing."""

import json
import os
import subprocess
import time
from urllib.request import urlopen

import pytest

from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.results import Jobs
from goodstream.storage import layout
from support.bucket import dashboard, store_job
from support.commands import goodstream
from support.ledgers import batch, event, settings, steps
from support.scrapes import samples
from support.services.local_mode import eventually, up
from support.simulated.simulator import SimulatedJob

HOUR = 3_600


def trained(name, ago):
    job = SimulatedJob(name, start=time.time() - ago - 300, step_seconds=1).start()
    while job.now < time.time() - ago:
        job.train(1)
    return job


def test_frozen_jobs_are_stale_everywhere_until_they_move_again(tmp_path, webhook):
    bucket = tmp_path / "bucket"
    for name in "newer", "ahead", "sound":
        store_job(bucket, trained(name, ago=HOUR))
    store_job(bucket, trained("done", ago=HOUR).finish())
    store_job(bucket, trained("abandoned", ago=30 * HOUR).crash(25 * HOUR))
    ledger = bucket / layout.ledger("newer")
    intact = ledger.read_bytes()
    # A damaged one would mend itself.
    ledger.write_bytes(LedgerState(version=99).SerializeToString())
    ahead = [bucket / layout.job_snapshot("ahead"), bucket / layout.ledger("ahead")]
    for path in ahead:
        os.utime(path, (time.time() + HOUR,) * 2)

    def stale():
        return [each["job"] for each in Jobs.from_bucket(bucket).snapshots() if each["stale"]]

    def told(words):
        lines = [line for text in list(webhook.texts) for line in text.splitlines()]
        return sorted(line.split("`")[1] for line in lines if words in line)

    with up(tmp_path, "--webhook", webhook.url, stderr=subprocess.PIPE) as running:
        eventually(lambda: stale() == ["ahead", "newer"])
        eventually(lambda: len(list(bucket.glob("rejects/*/*.json"))) == 2)

        listed = goodstream("status", "--bucket", bucket).stdout
        rows = [line.split()[:3] for line in listed.splitlines()]
        assert ["newer", "(!)", "stale"] in rows
        assert ["ahead", "(!)", "stale"] in rows
        assert "upgrade goodstream" in listed
        assert "newer: stale" in goodstream("status", "newer", "--bucket", bucket).stdout
        lines = goodstream("status", "--json", "--bucket", bucket).stdout.splitlines()
        assert [x["job"] for x in map(json.loads, lines) if x["stale"]] == ["ahead", "newer"]
        checked = goodstream("check", "ahead", "--bucket", bucket)
        assert (checked.returncode, "the pipeline is running" in checked.stdout) == (1, True)
        goodstream("report", "--bucket", bucket, "--out", tmp_path / "report.html")
        with dashboard(bucket) as address:
            fleet, job, scrape = (
                urlopen(address + path, timeout=60).read()
                for path in ("", "job?name=ahead", "metrics")
            )
        pages = fleet, job, (tmp_path / "report.html").read_bytes()
        assert [page.count(b'class="state stale"') for page in pages] == [2, 1, 4]
        assert not any(b'class="state training"' in page for page in pages)
        assert {
            each.labels["job_name"]: each.value
            for each in samples(scrape)
            if each.name == "goodstream_job_stale"
        } == {"ahead": 1, "newer": 1, "sound": 0, "done": 0, "abandoned": 0}

        eventually(lambda: len(told("has stale figures")) >= 2)
        ledger.with_name(".intact").write_bytes(intact)
        ledger.with_name(".intact").replace(ledger)
        for path in ahead:
            os.utime(path, (time.time() - HOUR,) * 2)
        eventually(lambda: len(told("has fresh figures again")) >= 2)
        assert stale() == []
        assert told("has stale figures") == told("has fresh figures") == ["ahead", "newer"]
        assert running.stop() == 0
        log = running.process.stderr.read()
    assert log.count("did not write jobs/ahead.json") == 1
    assert log.count("did not write ledgers/ahead.pb") == 1
    assert log.count("upgrade goodstream") == 1


@pytest.mark.parametrize("has_send_time", [True, False])
def test_status_names_jobs_whose_clocks_are_ahead_or_that_write_no_metrics(tmp_path, has_send_time):
    def message(name, ahead_seconds, **job_settings):
        now = time.time() + ahead_seconds
        events = [settings(now - 9, **job_settings), event(now - 9, "JOB_START")]
        sent = {"sent_micros": round(now * 1e6)} if has_send_time else {}
        return batch([*events, *steps(now - 8, 0, 9, 1)], name, **sent).SerializeToString()

    def status(*arguments):
        done = goodstream("status", *arguments, env=running.env)
        return " ".join((done.stdout + done.stderr).split())

    with up(tmp_path) as running:
        running.publish(
            message("half-hour", 1_830),
            message("two-hours", 7_230),
            message("quiet", 0, skip_monitoring=True),
            message("sound", 0),
        )
        bucket = tmp_path / "bucket"
        eventually(lambda: len(list(bucket.glob("jobs/*.json"))) == 3)
        eventually(lambda: b"two-hours" in (bucket / layout.HEALTH).read_bytes())
        listed = status()
        assert "half-hour: The trainer's clock is " in listed
        assert "job 'two-hours': 11 of 11 events are bad: an event is dated " in listed
        assert "so the trainer's clock is ahead" in status("two-hours")
        assert "ahead of Pub/Sub's" in status("half-hour")
        note = "Note: quiet writes no metrics, and so has no Cloud Monitoring alerts."
        assert note in listed
        assert note in status("quiet")
        assert "no metrics" not in status("sound")
        with dashboard(bucket) as address:
            for path in "", "job?name=half-hour", "metrics":
                assert b"half-hour" in urlopen(address + path, timeout=60).read()
        assert running.stop() == 0
