"""A month of a small fleet, whose jobs know their own true goodput."""

from dataclasses import dataclass, field

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.delivery.destination import open_destination
from support.ledgers import batch, event, events_of, settings
from support.simulated.simulator import SimulatedJob

DAY = 86_400


@dataclass
class Run:
    job: SimulatedJob
    chips: int
    team: str
    more: list = field(default_factory=list)

    @property
    def events(self):
        own = events_of(self.job)
        began = own[0].time_micros / 1e6
        announced = settings(began, chips=self.chips, labels={"team": self.team})
        return sorted([announced, *own, *self.more], key=lambda each: each.time_micros)

    def fail(self, reason, down_seconds):
        told = EventBatch.Failure(reason=reason)
        self.more.append(event(self.job.now + 1, "FAILURE", failure=told))
        return self.job.crash(down_seconds)

    def succeed(self):
        self.more.append(event(self.job.now, "JOB_END", outcome="SUCCEEDED"))
        return self


def month_from(midnight):
    """Steps take ten minutes, so a day has 144. All of it is over after 29 days."""

    def run(name, day, chips, team):
        job = SimulatedJob(name, start=midnight + day * DAY, step_seconds=600, jitter=0.01)
        job.start(compile_seconds=0)
        return Run(job, chips, team)

    # Each failure comes after a midnight, and goes back to a checkpoint from before it.
    long = run("long", 0, 64, "language")
    for reason in ["hardware", "out_of_memory"] * 3:
        to_midnight = DAY - (long.job.now - midnight) % DAY
        saved = long.job.train(int(to_midnight / 600) + 2 * 144 - 20).save(30).step
        long.job.train(45)
        long.fail(reason, 2_500).start(saved, compile_seconds=0)
    long.job.train(100)

    # It goes back further than the longest window.
    deep = run("=deep", 3.3, 8, "vision")
    saved = deep.job.train(300).save(30).step
    deep.job.train(9 * 144)
    deep.fail("numerics", 9_000).start(saved, compile_seconds=0).train(500)

    nightly = [run("nightly", 20 + n, 4 if n < 3 else 16, "ab"[n % 2]) for n in range(6)]
    for each in nightly:
        each.job.train(40)
    return [each.succeed() for each in (long, deep, *nightly)]


def true_chip_hours(runs):
    """By job: all of them, and those lost."""
    hours = {}
    for run in runs:
        truth, (whole, lost) = run.job.truth(), hours.get(run.job.name, (0, 0))
        seconds = sum(truth.values())
        hours[run.job.name] = (
            whole + run.chips * seconds / 3_600,
            lost + run.chips * (seconds - truth["productive"]) / 3_600,
        )
    return hours


def write_events(path, runs):
    destination = open_destination(str(path))
    for run in runs:
        destination.send(batch(run.events, run.job.name), 5)
    return path
