import csv
import json
from collections import Counter
from datetime import datetime
from itertools import pairwise

import pytest

from support.in_process import goodstream
from support.ledgers import event, steps, write_events, write_log
from support.simulated.simulator import SimulatedJob, eventful_job


def timeline(log, *flags):
    path = log.parent / "timeline.csv"
    done = goodstream("replay", log, "--timeline", path, "--json", *flags)
    assert done.returncode == 0, done.stderr
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)), json.loads(done.stdout)


def total(rows, column, cause):
    return sum(float(row[column] or 0) for row in rows if row["cause"] == cause)


@pytest.mark.parametrize("seed", range(4))
def test_the_intervals_cover_the_job_and_add_up_to_its_figures(tmp_path, seed):
    rows, snapshot = timeline(write_log(tmp_path / "log", eventful_job(seed).entries))
    whole, seconds = snapshot["cumulative"], Counter()
    for row in rows:
        seconds[row["cause"]] += float(row["seconds"])
    # The figures of older hours divide a minute evenly at a rollback.
    assert seconds == pytest.approx(
        {"PRODUCTIVE": whole["productive_seconds"], **whole["badput_seconds"]}, abs=1
    )
    assert round(total(rows, "steps", "PRODUCTIVE")) == whole["steps_completed"]
    stretches = list(dict.fromkeys((row["start"], row["end"]) for row in rows))
    assert all(earlier[1] == later[0] for earlier, later in pairwise(stretches))
    assert datetime.fromisoformat(rows[0]["start"]).timestamp() == snapshot["started_at"]


def test_each_step_of_a_long_job_has_its_time_and_its_fate(tmp_path):
    job = SimulatedJob("=1+1", step_seconds=30, jitter=0).start().train(900, save_every=500)
    job.crash(600).start(500).train(100).evaluate(70).train(500).finish()
    rows, _ = timeline(write_log(tmp_path / "log", job.entries))
    assert {row["job"] for row in rows} == {"'=1+1"}
    work = [row for row in rows if row["steps"] == "1.0"]
    kept = [int(row["step"]) for row in work if row["cause"] == "PRODUCTIVE"]
    assert kept == list(range(1_100))
    lost = [row for row in work if row["cause"] == "WASTED_PROGRESS_FROM_DISRUPTION"]
    assert [int(row["step"]) for row in lost] == list(range(500, 900))
    assert {row["attempt"] for row in lost} == {"1"}
    assert {row["step_seconds"] for row in work} == {"30.0"}
    assert [(row["attempt"], row["seconds"]) for row in rows if row["name"] == "eval"] == [
        ("2", "70.0")
    ]


def test_runs_are_numbered_and_a_time_ends_the_timeline(tmp_path):
    events = []
    for start in 0, 1_000:
        end = event(start + 110, "JOB_END", outcome="SUCCEEDED")
        events += [event(start, "JOB_START"), *steps(start + 10, 0, 100), end]
    log = write_events(tmp_path / "log", events)
    rows, snapshot = timeline(log)
    assert [(row["run"], row["seconds"]) for row in rows if row["cause"] == "PAUSE"] == [
        ("1", "890.0")
    ]
    assert total([row for row in rows if row["run"] == "2"], "steps", "PRODUCTIVE") == 100
    rows, _ = timeline(log, "--as-of", snapshot["started_at"] - 940)
    assert sum(float(row["seconds"]) for row in rows) == pytest.approx(60)


def test_a_log_is_not_overwritten_and_a_bad_path_is_named(tmp_path):
    log = write_log(tmp_path / "log", SimulatedJob().start().train(5).entries)
    before = log.read_bytes()
    for path, message in (log, "is one of the logs"), (tmp_path / "no/such.csv", "cannot write"):
        done = goodstream("replay", log, "--timeline", path)
        assert (done.returncode, message in done.stderr) == (2, True)
    assert log.read_bytes() == before
