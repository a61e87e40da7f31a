"""The whole path: a real trainer and real tests, through Pub/Sub and Beam, into both sinks."""

import json
import os
import re
import signal
import statistics
import subprocess

import pytest

from support.commands import GOODSTREAM, goodstream


def start_demo(folder):
    return subprocess.Popen(
        [*GOODSTREAM, "demo", "--dir", folder],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def assert_left_no_process(demo):
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, signal.SIGKILL)


def assert_shows_the_simulated_fleet(output, bucket):
    def usage(by):
        printed = goodstream("usage", "--bucket", bucket, "--by", by, "--json").stdout
        return {row["group"]: row for row in map(json.loads, printed.splitlines())}

    jobs, hosts = usage("job"), usage("host")
    assert all(name.startswith("simulated-") for name in jobs.keys() - {"demo-pretrain"})
    # The scheduler's record gives a trainer's job its wait, and is no second job.
    assert [name for name in jobs if "straggler" in name] == ["simulated-straggler"]
    assert jobs["simulated-straggler"]["queued_hours"] > 1
    assert jobs["simulated-straggler"]["chip_hours"] == pytest.approx(128 * 12 * 24, rel=0.001)
    assert jobs["simulated-sweep-1000"]["monitored_percent"] == 0
    assert [name for name, row in hosts.items() if row["fails_too_often"]] == ["gpu-027"]

    ending = " ".join(output.partition("A simulated fleet")[2].split())
    assert f"Total {sum(jobs[e]['chip_hours'] for e in jobs if 'simulated' in e):,.0f}" in ending
    assert all(part in ending for part in ("Queued", "Unmonitored", "Down", "Slow", "Productive"))
    assert "Straggler: in simulated-straggler, rank 11 on gpu-084 took 3" in ending
    assert f"Bad host: gpu-027 had {hosts['gpu-027']['hardware_failures']} hardware" in ending
    assert f"goodstream dashboard --bucket {bucket}" in ending


@pytest.mark.slow
@pytest.mark.clock
def test_the_sinks_agree_with_the_trainers_own_clock(tmp_path):
    demo = start_demo(tmp_path)
    output, errors = demo.communicate(timeout=400)
    assert demo.returncode == 0, errors
    assert_left_no_process(demo)

    reports = [json.loads(line) for line in (tmp_path / "trainer.jsonl").read_text().splitlines()]
    killed = next(n for n, report in enumerate(reports) if report["event"] == "hang")
    first, second = (
        [report for report in part if report["event"] == "step"]
        for part in (reports[:killed], reports[killed:])
    )
    lost = [step for step in first if step["step"] >= second[0]["step"]]
    productive = 0
    for kept in (first[: -len(lost)], second):
        # An attempt's first step also compiles. The device idles while a batch is loaded.
        seconds = [step["seconds"] - step["load_seconds"] for step in kept[1:]]
        productive += sum(seconds) + statistics.median(seconds)
    elapsed = reports[-1]["time"] - reports[0]["time"]

    job = json.loads(
        goodstream("status", "demo-pretrain", "--bucket", tmp_path / "bucket", "--json").stdout
    )
    whole_run = job["cumulative"]
    assert whole_run["goodput_percent"] == pytest.approx(100 * productive / elapsed, abs=2)
    assert (job["state"], job["disruptions"], job["warnings"]) == ("finished", 1, [])
    assert job["recent_disruptions"][0]["steps_lost"] == len(lost) > 0
    assert whole_run["badput_seconds"]["WASTED_PROGRESS_FROM_DISRUPTION"] == pytest.approx(
        sum(step["seconds"] - step["load_seconds"] for step in lost), rel=0.1
    )
    assert second[-1]["loss"] < first[0]["loss"] / 2

    assert f"{whole_run['goodput_percent']:.1f}%" in output
    assert all(words in output for words in ("Wasted steps", "Outage", "demo-unit"))
    assert re.search(r"Monitoring took [1-9][\d,]* points", output)
    assert output.splitlines()[-1] == f"Open the report: {tmp_path / 'report.html'}"
    assert all(name in (tmp_path / "report.html").read_text() for name in (job["job"], "demo-unit"))
    simulated = json.loads((tmp_path / "bucket/jobs/simulated-outage.json").read_text())
    assert len({round(w["goodput_percent"]) for w in simulated["windows"].values()}) == 4
    assert_shows_the_simulated_fleet(output, tmp_path / "bucket")
    baseline = json.loads((tmp_path / "bucket/baselines/demo-unit.json").read_text())
    assert baseline["demo-unit::test_sample.test_sorting_orders_numbers"] > 0


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_behind(tmp_path):
    demo = start_demo(tmp_path)
    assert any("Training" in line for line in demo.stderr)
    demo.send_signal(signal.SIGINT)
    _, errors = demo.communicate(timeout=60)
    assert (demo.returncode, "Traceback" in errors) == (130, False)
    assert_left_no_process(demo)
