"""Jobs with a known story, and the check that the sinks tell it as `goodstream replay` does."""

import itertools
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from goodstream.alerting.chat import literal
from goodstream.common.formatting import format_window
from goodstream.local.points import read_points
from goodstream.results import Jobs
from goodstream.storage import layout
from support.ledgers import batch, events_of, replayed, write_log
from support.simulated.simulator import SimulatedJob

# Cloud Monitoring takes a series' points no closer, so each tick has its points.
TICK_SECONDS = 5
PACE = ["--tick-seconds", str(TICK_SECONDS), "--grace-seconds", "1"]
_PATIENCE_SECONDS = 150


def recent_job(name, seed=0, finished=True):
    """Over an hour with a crash, a rollback, a stall and an evaluation, until two minutes ago."""

    def story(start):
        job = SimulatedJob(name, seed, start, step_seconds=5.0)
        job.loads = True
        job.start().train(200 + seed, save_every=70).evaluate(60).train(50).crash(400)
        return job.start(140).train(300, save_every=70).stall(200).train(100)

    job = story(time.time() - 120 - story(0.0).now)
    return job.finish() if finished else job


def payloads(job, events_each=100):
    events = events_of(job)
    return [
        batch(events[index : index + events_each], job.name).SerializeToString()
        for index in range(0, len(events), events_each)
    ]


def retried(check):
    """Waits until the check's assertions hold, and else fails as it last did."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(2)


@dataclass
class Sinks:
    read: Any
    monitoring_host: str
    scratch: Path
    # By name, each job that was expected in a sink. The last checks go over them again.
    jobs: dict = field(default_factory=dict)

    def snapshot(self, name):
        return json.loads(self.read(layout.job_snapshot(name)) or "{}")

    def goodput_points(self, name):
        return read_points(self.monitoring_host, "job/goodput_percent", job=name, window="life")

    def replay(self, job, as_of):
        log = write_log(self.scratch / "good-events.jsonl", job.entries)
        # A command for each try would take the cores from the pipelines under test.
        return Jobs.from_logs(log).snapshot(job.name, as_of)

    def expect(self, *jobs):
        for job in jobs:
            self.expect_in_bucket(job)
            self.expect_in_monitoring(job)

    def expect_in_bucket(self, job):
        self.jobs[job.name] = job

        def check():
            snapshot = self.snapshot(job.name)
            assert snapshot
            assert snapshot == self.replay(job, snapshot["as_of"])

        retried(check)

    def expect_in_monitoring(self, job):
        """Every series has a point at the newest time, with the value that replay gives."""
        self.jobs[job.name] = job

        def check():
            newest = self.goodput_points(job.name)[-1:]
            assert newest
            as_of = newest[0].time_seconds
            expected = _values(self.replay(job, as_of))
            assert expected == {
                (metric, *map(point.labels.get, ("window", "cause"))): point.value
                for metric in {key[0] for key in expected}
                for point in read_points(self.monitoring_host, metric, job=job.name)
                if point.time_seconds == as_of and point.value
            }

        retried(check)

    def expect_told(self, texts, may_repeat=False):
        """What `watch` last said of each job is true, and it raised no alarm of two pipelines."""

        def check():
            lines = [line for text in list(texts) for line in text.splitlines()]
            assert [line for line in lines if "running twice" in line] == []
            for name in self.jobs:
                told = [line for line in lines if line.startswith(f"{literal(name)} ")]
                incidents = [line for line in told if " figures" not in line]
                stale, fresh = (sum(x in line for line in told) for x in ("stale fig", "fresh fig"))
                assert stale == fresh
                if self.snapshot(name)["state"] == "finished":
                    assert all("has finished." in line for line in incidents[-1:])
                else:
                    assert incidents
                    assert may_repeat or len(incidents) == 1
                    assert " is down." in incidents[-1] or " has stalled." in incidents[-1]

        retried(check)

    def expect_history(self, bucket):
        """After a drain, the archive and the hourly totals in that folder say what the logs do."""
        stored = Jobs.from_bucket(bucket)
        totals = {each["group"]: each for each in stored.usage()}
        assert self.jobs
        for name, job in self.jobs.items():
            logged = Jobs.from_logs(write_log(self.scratch / "good-events.jsonl", job.entries))
            snapshot = self.snapshot(name)
            archived, life = (
                each.snapshot(name, snapshot["as_of"])["cumulative"] for each in (stored, logged)
            )
            assert archived == life
            hours, lost = (
                3_600 * totals[name][f"{lead}hours_without_chips"] for lead in ("", "lost_")
            )
            assert hours - lost == pytest.approx(life["productive_seconds"], abs=1)
            charged = 3_600 * logged.usage()[0]["hours_without_chips"]
            assert hours == pytest.approx(charged, abs=1)

    def expect_every_point(self, job, until):
        """For a job whose events all came before its first tick: no gap, and no wrong value."""
        self.jobs[job.name] = job

        def reached():
            points = self.goodput_points(job.name)
            assert points[-1].time_seconds >= until
            return points

        points, events = retried(reached), events_of(job)
        gaps = [y.time_seconds - x.time_seconds for x, y in itertools.pairwise(points)]
        assert gaps == pytest.approx([TICK_SECONDS] * len(gaps))
        assert [point.value for point in points] == [
            replayed(events, point.time_seconds).cumulative.goodput_percent for point in points
        ]


def _values(snapshot):
    """The figures other than zero, by metric, window and cause."""
    windows = {format_window(int(size)): each for size, each in snapshot["windows"].items()}
    values = {}
    for window, figures in {"life": snapshot["cumulative"], **windows}.items():
        for name in "goodput_percent", "elapsed_seconds", "productive_seconds", "steps_lost":
            values[f"job/{name}", window, None] = figures[name]
        for cause, seconds in figures["badput_seconds"].items():
            values["job/badput_seconds", window, cause] = seconds
    return {key: value for key, value in values.items() if value}
