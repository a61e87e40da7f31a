"""A made-up cluster with a month of history, and a test suite with five days of it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, groupby
from typing import Any

from goodstream.common.hosts import hosts_in
from goodstream.common.reasons import NOTICES, Reason
from goodstream.protos.events_pb2 import EventBatch

Allocation = EventBatch.Allocation
Event = EventBatch.Event

PREFIX = "simulated-"
FLAVOR = f"{PREFIX}tpu-unit"
TEST_RUNS = 30

_HOUR = 3_600
_DAY = 24 * _HOUR
_DAYS = 29
_ACCELERATOR = "h100"
_CHIPS_A_HOST = 8
_BAD_HOST = "gpu-027"
# The jobs that run no monitor take turns on these.
_SHARED_HOSTS = ("gpu-[089-090]", "gpu-[091-094]", "gpu-[095-102]")
# Only every twentieth step is recorded, and ranks report by the hour, which keeps the demo light.
_STRIDE = 20
_RANK_SAMPLES = 4
_STRAGGLER_FACTOR = 1.3
_EVIDENCE = {
    Reason.HARDWARE: "RuntimeError: uncorrectable ECC error (train.py:88)",
    Reason.OUT_OF_MEMORY: "XlaRuntimeError: RESOURCE_EXHAUSTED (train.py:88)",
    Reason.COLLECTIVE_TIMEOUT: "XlaRuntimeError: Barrier timed out (train.py:88)",
    Reason.DATA: "StopIteration (input_pipeline.py:212)",
    Reason.PREEMPTED: "SIGTERM (Terminated)",
}


@dataclass(frozen=True)
class _Job:
    """It has a rank on each host, and restarts on the same hosts."""

    name: str
    team: str
    hosts: str
    step_seconds: float
    save_every_hours: float
    # How many hours ago it failed, and how many minutes it was down.
    failures: tuple[tuple[float, float], ...] = ()
    # It fails for each in turn.
    reasons: tuple[Reason, ...] = ()
    days: float = _DAYS
    compile_seconds: float = 150
    input_stalls_a_day: float = 0
    # It goes back to the queue at each failure, in a cluster whose records are not collected.
    is_requeued: bool = False
    # The rank that has been late, and for how many days.
    straggler: tuple[int, float] | None = None

    @property
    def id(self) -> str:
        """The scheduler's."""
        return str(_JOBS.index(self) + 1)


_JOBS = (
    _Job("healthy", "language", "gpu-[001-016]", 9, 0.5, ((410, 6), (70, 4)), (Reason.DATA,)),
    _Job(
        "rare-saves",
        "language",
        "gpu-[017-048]",
        14,
        6,
        tuple((23 * n + 7 * (n % 3) + 6, 5 + n % 5) for n in range(28, -1, -1)),
        (Reason.HARDWARE, Reason.COLLECTIVE_TIMEOUT, Reason.HARDWARE, Reason.OUT_OF_MEMORY),
    ),
    _Job(
        "outage",
        "vision",
        "gpu-[049-064]",
        11,
        0.5,
        ((530, 400), (290, 90), (95, 5), (38, 700), (0.6, 999)),
        (Reason.OUT_OF_MEMORY, Reason.COLLECTIVE_TIMEOUT),
    ),
    _Job(
        "starved",
        "vision",
        "gpu-[065-072]",
        8,
        1,
        ((50, 12),),
        (Reason.DATA,),
        input_stalls_a_day=14,
    ),
    _Job("straggler", "research", "gpu-[073-088]", 12, 0.5, days=12, straggler=(11, 8)),
    _Job(
        "preempted",
        "research",
        "spot-[1-8]",
        10,
        0.25,
        tuple((n**1.5, 11 + n % 4 * n) for n in range(76, 0, -1)),
        (Reason.PREEMPTED,),
        compile_seconds=420,
        is_requeued=True,
    ),
)
JOB_COUNT = len(_JOBS)


def simulated_batches(now: float) -> Iterator[EventBatch]:
    chance = random.Random(0)
    events = {job: _job_events(job, now, chance) for job in _JOBS}
    monitored = [_allocation_of(e, events[e], now, chance) for e in _JOBS if not e.is_requeued]
    # These go first, so that no day is stored with a trainer's claim alone.
    yield EventBatch(allocations=[*monitored, *_unmonitored_jobs(now, chance)])
    for job in _JOBS:
        yield EventBatch(job=PREFIX + job.name, events=events[job])
    yield from _test_runs(now, chance)


def _test_runs(now: float, chance: random.Random) -> Iterator[EventBatch]:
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


def _labels(team: str) -> dict[str, str]:
    return {"data": "simulated", "team": team}


def _allocation(job_id: str, name: str, team: str, hosts: str, **times: float) -> Allocation:
    allocation = Allocation(
        id=job_id,
        part="1",
        job=f"{PREFIX}{name}-{job_id}",
        chips=_CHIPS_A_HOST * len(hosts_in(hosts)),
        accelerator_type=_ACCELERATOR,
        hosts=hosts,
        labels=_labels(team),
    )
    for field, seconds in times.items():
        setattr(allocation, field, int(seconds))
    return allocation


def _allocation_of(job: _Job, events: list[Event], now: float, chance: random.Random) -> Allocation:
    started = now - job.days * _DAY
    times = {"submitted": started - chance.uniform(2, 14) * _HOUR, "started": started}
    allocation = _allocation(job.id, job.name, job.team, job.hosts, **times)
    if events[-1].kind == Event.JOB_END:
        allocation.ended = events[-1].time_micros // 1_000_000 + 1
        allocation.failure.reason, allocation.failure.is_from_scheduler = Reason.UNKNOWN.value, True
    else:
        allocation.seen = int(now)
    return allocation


def _unmonitored_jobs(now: float, chance: random.Random) -> Iterator[Allocation]:
    """Each waits in the queue until the one before it has left its hosts."""
    kinds = cycle((("sweep", "research"), ("finetune", "language"), ("eval", "vision")))
    for pool, hosts in enumerate(_SHARED_HOSTS, start=1):
        job_id, started = 1_000 * pool, now - _DAYS * _DAY
        while started < now:
            ended = started + chance.uniform(10, 50) * _HOUR
            times = {"submitted": started - chance.uniform(0.5, 12) * _HOUR, "started": started}
            times |= {"ended": ended} if ended < now else {"seen": now}
            name, team = next(kinds)
            yield _allocation(str(job_id), name, team, hosts, **times)
            job_id, started = job_id + 1, ended + 60


def _job_events(job: _Job, now: float, chance: random.Random) -> list[Event]:
    events: list[Event] = []
    clock, saved_step, hosts = now - job.days * _DAY, 0, hosts_in(job.hosts)
    late_since = now - job.straggler[1] * _DAY if job.straggler else now

    def note(kind: Event.Kind, then_seconds: float = 0, **fields: Any) -> None:
        nonlocal clock
        if clock < now:
            events.append(Event(kind=kind, time_micros=round(clock * 1e6), **fields))
        clock += then_seconds

    def checkpoint(kind: Event.Kind, seconds: float) -> None:
        note(kind, seconds, checkpoint={"blocking_micros": round(seconds * 1e6)})

    def wait_for_data(seconds: float) -> None:
        note(Event.DATA_LOADING_START, seconds)
        note(Event.DATA_LOADING_END)

    settings = {
        "chips": _CHIPS_A_HOST * len(hosts),
        "accelerator_type": _ACCELERATOR,
        "labels": _labels(job.team),
        "scheduler_id": job.id,
    }
    reasons = cycle(job.reasons)
    for attempt, (hours_ago, down_minutes) in enumerate((*job.failures, (0, 0))):
        requeues = attempt if job.is_requeued else 0
        note(Event.SETTINGS, settings=settings | {"scheduler_attempt": f"{job.id}/{requeues}"})
        note(Event.JOB_START, 2)
        note(Event.TPU_INIT_START, chance.uniform(30, 50))
        note(Event.TPU_INIT_END)
        if saved_step:
            checkpoint(Event.CHECKPOINT_RESTORE, chance.uniform(40, 60))
        step, saved_at, extra_seconds = saved_step, clock, job.compile_seconds
        while clock < now - hours_ago * _HOUR:
            seconds = _STRIDE * job.step_seconds * chance.uniform(0.98, 1.02)
            seconds *= _STRAGGLER_FACTOR if clock > late_since else 1
            note(Event.STEP_START, seconds + extra_seconds, step=step)
            step, extra_seconds = step + _STRIDE, 0
            if chance.random() < job.input_stalls_a_day * seconds / _DAY:
                wait_for_data(chance.uniform(300, 1_500))
            elif step == saved_step + _STRIDE:
                # A job that records no load at all would have only an upper bound for a goodput.
                wait_for_data(0.01)
            if clock - saved_at > job.save_every_hours * _HOUR:
                checkpoint(Event.CHECKPOINT_SAVE, chance.uniform(12, 18))
                saved_step, saved_at = step, clock
        if hours_ago:
            reason, host = next(reasons), chance.choice(hosts)
            if reason == Reason.HARDWARE and _BAD_HOST in hosts and attempt % 3:
                host = _BAD_HOST
            failure = {"reason": reason.value, "evidence": _EVIDENCE[reason], "host": host}
            note(Event.FAILURE, failure=failure | {"rank": hosts.index(host)})
            note(Event.JOB_END, outcome=Event.PREEMPTED if reason in NOTICES else Event.FAILED)
        clock += down_minutes * 60
    if job.straggler:
        starts = [each for each in events if each.kind == Event.STEP_START]
        for _, hour in groupby(starts, lambda each: each.time_micros // 1_000_000 // _HOUR):
            steps = list(hour)
            is_late = steps[0].time_micros > late_since * 1e6
            events.append(_rank_times(job, steps, job.straggler[0] if is_late else None, chance))
    return events


def _rank_times(
    job: _Job, starts: list[Event], late_rank: int | None, chance: random.Random
) -> Event:
    """Of all ranks, for the recorded steps of one hour."""
    times = EventBatch.RankTimes(period_seconds=_HOUR)
    steps, sampled = _STRIDE * len(starts), [each.step for each in starts[:_RANK_SAMPLES]]
    for rank, host in enumerate(hosts_in(job.hosts)):
        # A twentieth of a usual step is communication.
        share = (_STRAGGLER_FACTOR if rank == late_rank else 1) - 0.05
        micros = share * job.step_seconds * 1e6
        times.ranks.append(rank)
        times.hosts.append(host)
        times.steps.append(steps)
        times.own_micros.append(round(steps * micros * chance.uniform(0.998, 1.002)))
        times.data_micros.append(0)
        times.sample_counts.append(len(sampled))
        times.sample_steps.extend(sampled)
        times.sample_micros.extend(round(micros * chance.uniform(0.995, 1.005)) for _ in sampled)
    return Event(
        kind=Event.RANK_TIMES,
        time_micros=starts[0].time_micros,
        duration_micros=starts[-1].time_micros - starts[0].time_micros,
        rank_times=times,
    )
