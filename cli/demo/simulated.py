"""A made-up fleet with a month of history, and a test suite with five days of it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from goodstream.common.reasons import NOTICES, Reason
from goodstream.protos.events_pb2 import EventBatch

Event = EventBatch.Event

PREFIX = "simulated-"
FLAVOR = f"{PREFIX}tpu-unit"
TEST_RUNS = 30

_HOUR = 3_600
_AGE_SECONDS = 30 * 24 * _HOUR
# Only every twentieth step is recorded, which keeps the demo light.
_STRIDE = 20
_EVIDENCE = {
    Reason.HARDWARE: "RuntimeError: uncorrectable ECC error (train.py:88)",
    Reason.OUT_OF_MEMORY: "XlaRuntimeError: RESOURCE_EXHAUSTED (train.py:88)",
    Reason.COLLECTIVE_TIMEOUT: "XlaRuntimeError: Barrier timed out (train.py:88)",
    Reason.DATA: "StopIteration (input_pipeline.py:212)",
    Reason.PREEMPTED: "SIGTERM (Terminated)",
}


@dataclass(frozen=True)
class _Job:
    name: str
    team: str
    chips: int
    step_seconds: float
    save_every_hours: float
    # How many hours ago it failed, and how many minutes it was down.
    failures: tuple[tuple[float, float], ...]
    # It fails for each in turn.
    reasons: tuple[Reason, ...]
    compile_seconds: float = 150
    input_stalls_a_day: float = 0


_JOBS = (
    _Job("healthy", "language", 256, 9, 0.5, ((410, 6), (70, 4)), (Reason.HARDWARE,)),
    _Job(
        "rare-saves",
        "language",
        1024,
        14,
        6,
        tuple((23 * n + 7 * (n % 3) + 6, 5 + n % 5) for n in range(29, -1, -1)),
        (Reason.HARDWARE, Reason.COLLECTIVE_TIMEOUT, Reason.HARDWARE, Reason.OUT_OF_MEMORY),
    ),
    _Job(
        "outage",
        "vision",
        512,
        11,
        0.5,
        ((530, 400), (290, 90), (95, 5), (38, 700), (0.6, 999)),
        (Reason.OUT_OF_MEMORY, Reason.COLLECTIVE_TIMEOUT),
    ),
    _Job("starved", "vision", 64, 8, 1, ((50, 12),), (Reason.DATA,), input_stalls_a_day=14),
    _Job(
        "preempted",
        "research",
        128,
        10,
        0.25,
        tuple((n**1.5, 11) for n in range(78, 0, -1)),
        (Reason.PREEMPTED,),
        compile_seconds=420,
    ),
)
JOB_COUNT = len(_JOBS)


def simulated_batches(now: float) -> Iterator[EventBatch]:
    chance = random.Random(0)
    for job in _JOBS:
        yield EventBatch(job=PREFIX + job.name, events=_job_events(job, now, chance))
    usual = {
        f"tests.{module}_test.{module.title()}Test.test_{case}": chance.uniform(2, 70)
        for module in ("attention", "checkpoint", "decode", "moe", "optimizer", "quantize")
        for case in ("forward", "gradients", "sharded", "long_context")
    }
    noisy, slowed = list(usual)[12:14], list(usual)[8]
    for age in reversed(range(TEST_RUNS)):
        seconds = [
            usual_seconds * chance.uniform(0.97, 1.03)
            + 45 * (test in noisy and chance.random() < 0.3)
            + 80 * (test == slowed and age < 4)
            for test, usual_seconds in usual.items()
        ]
        shard = EventBatch.CiShard(
            flavor=FLAVOR,
            name="1",
            run_id=f"run-{age}",
            run_micros=round((now - (age * 3.9 + 0.2) * _HOUR) * 1e6),
            attempt=1,
            passed=usual,
            passed_seconds=seconds,
        )
        yield EventBatch(ci_shard=shard)


def _job_events(job: _Job, now: float, chance: random.Random) -> list[Event]:
    events: list[Event] = []
    clock, saved_step = now - _AGE_SECONDS, 0

    def note(kind: Event.Kind, then_seconds: float = 0, **fields: Any) -> None:
        nonlocal clock
        if clock < now:
            events.append(Event(kind=kind, time_micros=round(clock * 1e6), **fields))
        clock += then_seconds

    def checkpoint(kind: Event.Kind, seconds: float) -> None:
        note(kind, seconds, checkpoint={"blocking_micros": round(seconds * 1e6)})

    settings = {
        "chips": job.chips,
        "accelerator_type": "v5p",
        "labels": {"data": "simulated", "team": job.team},
    }
    note(Event.SETTINGS, settings=settings)
    reasons = cycle(job.reasons)
    for hours_ago, down_minutes in (*job.failures, (0, 0)):
        note(Event.JOB_START, 2)
        note(Event.TPU_INIT_START, chance.uniform(30, 50))
        note(Event.TPU_INIT_END)
        if saved_step:
            checkpoint(Event.CHECKPOINT_RESTORE, chance.uniform(40, 60))
        step, saved_at, extra_seconds = saved_step, clock, job.compile_seconds
        while clock < now - hours_ago * _HOUR:
            seconds = _STRIDE * job.step_seconds * chance.uniform(0.98, 1.02)
            note(Event.STEP_START, seconds + extra_seconds, step=step)
            step, extra_seconds = step + _STRIDE, 0
            if chance.random() < job.input_stalls_a_day * seconds / (24 * _HOUR):
                note(Event.DATA_LOADING_START, chance.uniform(300, 1_500))
                note(Event.DATA_LOADING_END)
            if clock - saved_at > job.save_every_hours * _HOUR:
                checkpoint(Event.CHECKPOINT_SAVE, chance.uniform(12, 18))
                saved_step, saved_at = step, clock
        if hours_ago:
            reason, host = next(reasons), f"worker-{chance.randrange(job.chips // 4)}"
            failure = {"reason": reason.value, "evidence": _EVIDENCE[reason], "host": host}
            note(Event.FAILURE, failure=failure)
            note(Event.JOB_END, outcome=Event.PREEMPTED if reason in NOTICES else Event.FAILED)
        clock += down_minutes * 60
    return events
