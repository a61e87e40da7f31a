"""Jobs on a real Slurm, with and without `exec`, against Slurm's own books."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest

from goodstream.results import Jobs
from support.bucket import get
from support.commands import goodstream
from support.launched import under_exec
from support.services.local_mode import eventually, started, up
from support.services.slurm import can_run, free_ports, slurm_cluster

pytestmark = [
    pytest.mark.skipif(not (can_run() or os.environ.get("NEEDS_SCHEDULERS")), reason="no Slurm"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

TRAINER = """
import os, pathlib, sys, time
from goodstream.trainers import GoodputConfig, goodput_job

name, restarts = sys.argv[1], int(os.environ.get("SLURM_RESTART_COUNT", 0))
is_short = restarts or name.endswith(("finishes", "fails"))
if name.startswith("bare"):
    pathlib.Path(f"{name}.running").touch()
    time.sleep(2 if is_short else 600)
    sys.exit(name.endswith("fails"))
with goodput_job(GoodputConfig(run_name=name)) as recorder:
    for step in range(20 if is_short else 6000):
        recorder.record_step_start_time(step)
        time.sleep(0.1)
        if step == 10:
            pathlib.Path(f"{name}.running").touch()
    if name.endswith("fails"):
        raise MemoryError
"""
# By how it ends: the reason of a job under `exec`, and of one that only Slurm knows.
REASONS = {
    "finishes": (None, None),
    "fails": ("out_of_memory", "unknown"),
    "cancelled": ("cancelled", "cancelled"),
    "late": ("time_limit", "time_limit"),
    "preempted": ("preempted", "preempted"),
    "loses-a-node": ("hardware", "hardware"),
}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        (cluster.folder / "train.py").write_text(TRAINER)
        (cluster.folder / "events").mkdir()
        yield cluster


def submit_pair(slurm, ending, nodes=1):
    """A job under `exec` and a bare one, each with a GPU a node. Gives their ids once they run."""
    ids = []
    for name in f"wrapped-{ending}", f"bare-{ending}":
        wrapper = under_exec(str(slurm.folder / "events")) if name.startswith("wrapped") else []
        command = shlex.join(["srun", *wrapper, sys.executable, "train.py", name])
        options = f"--job-name={name}", f"--nodes={nodes}", "--gres=gpu:a100:1", "--time=10"
        ids.append(slurm.run("sbatch", "--parsable", *options, "--wrap", command))
    eventually(lambda: len(list(slurm.folder.glob(f"*-{ending}.running"))) == 2)
    return ids


def await_idle(slurm):
    eventually(lambda: not slurm.run("squeue", "--noheader"))


def run_every_ending(slurm):
    submit_pair(slurm, "finishes")
    submit_pair(slurm, "fails")
    await_idle(slurm)
    late = submit_pair(slurm, "late")
    for job_id in late:
        slurm.run("scontrol", "update", f"job={job_id}", "EndTime=now+1")
    cancelled = submit_pair(slurm, "cancelled")
    # What ends while Slurm's database is away reaches it later.
    slurm.stop("accounting")
    slurm.run("scancel", *cancelled)
    time.sleep(3)
    slurm.start_accounting()
    await_idle(slurm)
    submit_pair(slurm, "preempted", nodes=2)
    urgent = "--partition=high", "--job-name=urgent", "--nodes=2", "--gres=gpu:2"
    slurm.run("sbatch", *urgent, "--wrap", "sleep 3")
    await_idle(slurm)
    submit_pair(slurm, "loses-a-node", nodes=2)
    slurm.run("scontrol", "update", "nodename=n2", "state=down", "reason=test")
    completing = "squeue", "--noheader", "--states=completing,running"
    eventually(lambda: not slurm.run(*completing))
    slurm.run("scontrol", "update", "nodename=n2", "state=resume")
    await_idle(slurm)


def books(slurm):
    """By job: its chip-seconds, its seconds queued, and its attempts. None while any is open."""
    columns = "--format=JobID,JobName,Submit,Start,End,NNodes"
    flags = "--allusers", "--duplicates", "--allocations", "--parsable2", "--noheader"
    found = defaultdict(lambda: [0, 0, 0])
    for line in slurm.run("sacct", *flags, "--starttime=now-1hour", columns).splitlines():
        job_id, name, submit, start, end, nodes = line.split("|")
        if not end.isdecimal():
            return None
        own = found[name if name.startswith("wrapped") else f"{name}-{job_id}"]
        own[0] += (int(end) - int(start)) * int(nodes) * (2 if name == "urgent" else 1)
        own[1] += int(start) - int(submit)
        own[2] += 1
    return found if sum(own[2] for own in found.values()) == 17 else None


def disagreements(jobs, truth):
    rows = {each["group"]: each for each in jobs.usage()}
    if rows.keys() != truth.keys():
        return sorted(rows.keys() ^ truth.keys())
    return [
        (name, rows[name])
        for name, (held, queued, attempts) in truth.items()
        if abs(3_600 * rows[name]["chip_hours"] - held) > attempts
        or abs(3_600 * rows[name]["queued_hours"] - queued) > attempts
        or (rows[name]["goodput_percent"] is None) == name.startswith("wrapped")
    ]


def last_reasons(jobs, kind):
    return {
        ending: (snapshot["last_failure"] or {}).get("reason")
        for snapshot in jobs.snapshots()
        for ending in REASONS
        if snapshot["job"].startswith(f"{kind}-{ending}")
    }


@pytest.fixture(scope="module")
def service(slurm):
    """Every job has run, while a team's service followed the folder and a collector restarted."""
    folder, (port,) = slurm.folder, free_ports(1)
    collect = "collect", "slurm", "--destination", folder / "events", "--interval", 2
    flags = "--events", folder / "events", "--dashboard-port", str(port), "--price", "2"
    with up(folder / "up", *flags) as local:
        assert local.env["GOODSTREAM_DESTINATION"] == f"{folder}/events/"
        with started(*collect, "--since", "1h", env=slurm.env) as first:
            run_every_ending(slurm)
            assert first.poll() is None
        with started(*collect, env=slurm.env, stderr=subprocess.PIPE) as second:
            # The first may have sent everything, so the books do not show that this one is up.
            assert b"Collecting until Ctrl-C.\n" in second.stderr
            truth, bucket = eventually(lambda: books(slurm)), folder / "up/bucket"
            eventually(lambda: not disagreements(Jobs.from_logs(folder / "events"), truth))
            eventually(lambda: not disagreements(Jobs.from_bucket(bucket), truth))
            second.send_signal(signal.SIGTERM)
            assert second.wait(60) == 0
        yield truth, Jobs.from_bucket(bucket), f"http://127.0.0.1:{port}"


WRAPPED = {ending: reason for ending, (reason, _) in REASONS.items()}
BARE = {ending: reason for ending, (_, reason) in REASONS.items()}


def test_the_service_has_each_reason_and_the_fleets_reliability(slurm, service):
    truth, stored, address = service
    eventually(lambda: last_reasons(stored, "wrapped") == WRAPPED)
    logged = Jobs.from_logs(slurm.folder / "events")
    assert (last_reasons(logged, "wrapped"), last_reasons(logged, "bare")) == (WRAPPED, BARE)
    eventually(lambda: stored.failures() == logged.failures())
    assert len(stored.failures()) == 8
    assert stored.snapshot("wrapped-preempted")["settings"]["chips"] == 2
    assert stored.usage(by="accelerator_type")[0]["group"] == "a100"
    assert "8 Interruptions" in get(address)[1]
    metrics = get(f"{address}/metrics")[1].split()
    cost = float(metrics[metrics.index('goodstream_fleet_cost{window="1d"}') + 1])
    assert cost == pytest.approx(2 * sum(held for held, _, _ in truth.values()) / 3_600, rel=0.01)


def test_exec_alone_tells_the_endings_apart_and_does_not_charge_the_queue(slurm, service):
    files = [
        each for each in (slurm.folder / "events").iterdir() if '"job":""' not in each.read_text()
    ]
    jobs = Jobs.from_logs(*files)
    assert last_reasons(jobs, "wrapped") == WRAPPED
    assert jobs.snapshot("wrapped-cancelled")["state"] == "cancelled"
    assert jobs.snapshot("wrapped-loses-a-node")["last_failure"]["host"] == "n2"
    (usage,) = [each for each in jobs.usage() if each["group"] == "wrapped-preempted"]
    held, queued, _ = service[0]["wrapped-preempted"]
    assert 0 < 3_600 * usage["chip_hours"] <= held + 2 * 5
    assert 3_600 * usage["queued_hours"] > queued / 2


@pytest.mark.parametrize("form", ["--parsable2", "--json"])
def test_sacct_s_own_files_give_the_same(slurm, service, tmp_path, form):
    # With a time format, `sacct --json` cannot read its own start time.
    sacct = "env", "--unset=SLURM_TIME_FORMAT", "TZ=UTC", "sacct", "--allusers", "--duplicates"
    columns = "--format=NodeList,State,End,AllocTRES,JobName,Start,Submit,JobID"
    text = slurm.run(*sacct, "--starttime=now-1hour", form, columns)
    (tmp_path / "sacct").write_text(text)
    files = [
        each for each in (slurm.folder / "events").iterdir() if '"job":""' not in each.read_text()
    ]
    jobs = Jobs.from_logs(tmp_path / "sacct", *files, timezone="UTC")
    assert disagreements(jobs, service[0]) == []
    assert last_reasons(jobs, "bare") == BARE


def test_the_manuals_sacct_command_gives_the_books(slurm, service):
    page = (Path(__file__).parents[2] / "docs/schedulers.md").read_text()
    slurm.run("sh", "-c", re.search(r"SLURM_TIME_FORMAT=.*?> sacct\.txt", page, re.DOTALL)[0])
    (usage,) = Jobs.from_logs(slurm.folder / "sacct.txt").usage(by="label:user")
    assert usage["chip_hours"] * 3_600 == pytest.approx(sum(own[0] for own in service[0].values()))


def test_one_command_reports_the_whole_cluster(slurm, service):
    done = goodstream("usage", "--slurm", "--by", "label:user", "--json", env=slurm.env)
    usage = json.loads(done.stdout)
    assert usage["chip_hours"] * 3_600 == pytest.approx(sum(own[0] for own in service[0].values()))
    assert usage["queued_hours"] * 3_600 == pytest.approx(
        sum(own[1] for own in service[0].values())
    )
