"""The cost of goodput accounting, beside ml-goodput-measurement on the same entries."""

import random
import tempfile
import time
from pathlib import Path

from measure import GOODSTREAM, Targets, cpu_seconds, process_cpu_seconds

from goodstream.accounting.events import compact as kinds
from goodstream.accounting.ledger import Ledger
from goodstream.protos.events_pb2 import EventBatch
from support.ledgers import OPTIONS, batch, event, events_of, steps, write_log
from support.library import MemoryLog, calculator, window_goodput
from support.simulated.simulator import EPOCH, SimulatedJob

STEPS = 50_000
SAVE_EVERY = 100


def steady_job(count):
    """One step a second with a load each, and a few minutes short of the real clock."""
    job = SimulatedJob(step_seconds=1.05, start=time.time() - count * 1.09 - 400)
    job.loads = True
    return job.start().train(count, SAVE_EVERY)


def tick(stored, payload, as_of):
    """All that the pipeline does for one job and minute."""
    ledger = Ledger("job", OPTIONS, stored)
    ledger.add(EventBatch.FromString(payload))
    ledger.tick(as_of)
    return ledger.dump()


def against_library(folder, targets):
    job = steady_job(STEPS)
    log = MemoryLog(job.entries)
    library = calculator(log, folder)

    def refresh():
        library.get_job_goodput(include_badput_breakdown=True)
        for seconds in OPTIONS.windows_seconds:
            window_goodput(library, seconds, job.now)

    first_refresh = cpu_seconds(refresh)
    replays = [
        process_cpu_seconds(*GOODSTREAM, "replay", write_log(folder / "log", entries), "--json")
        for entries in (job.entries, steady_job(10 * STEPS).entries)
    ]
    print(f"library, first refresh {first_refresh:.2f} s; replay {replays[0]:.2f} s")
    targets.at_least("replay, less CPU than the library", first_refresh / replays[0], 20)
    targets.at_most("replay of ten times the steps", replays[1] / replays[0], 12)

    ledger = Ledger("job", OPTIONS)
    ledger.add(batch(events_of(job)))
    ledger.tick(job.now)
    stored = ledger.dump()
    job.entries.clear()
    for entry in job.train(57, SAVE_EVERY).entries:
        log.write_cloud_logging_entry(entry)
    payload = batch(events_of(job)).SerializeToString()
    next_refresh = cpu_seconds(refresh)
    one_tick = cpu_seconds(lambda: tick(stored, payload, job.now), repeats=20)
    print(f"library, next refresh {next_refresh:.2f} s; tick {one_tick * 1000:.1f} ms")
    targets.at_least("a tick, less CPU than the library's refresh", next_refresh / one_tick, 1000)


class LongJob:
    """Like `steady_job`, but it makes events directly: 50 days are 130 million events."""

    def __init__(self, steps_per_second, device_clock):
        self._device_clock = device_clock
        self._pace_ms, self._random = 1000 / steps_per_second, random.Random(0).random
        self.now_ms, self._step = EPOCH * 1000, 0
        self._events = [(round(self.now_ms), kinds.JOB_START, 0, "", 0)]

    def events_until(self, seconds):
        made, self._events = self._events, []
        now_ms, step, pace_ms, chance = self.now_ms, self._step, self._pace_ms, self._random
        while now_ms < seconds * 1000:
            made += (
                (int(now_ms), kinds.STEP, step, "", 0),
                (int(now_ms + pace_ms * (0.1 + 0.02 * chance())), kinds.LOAD_START, 0, "", 0),
                (int(now_ms + pace_ms * (0.2 + 0.2 * chance())), kinds.LOAD_END, 0, "", 0),
            )
            now_ms += pace_ms * (0.97 + 0.06 * chance())
            if self._device_clock:
                made.append((int(now_ms - 2 * chance()), kinds.STEP_DONE, step, "", 0))
            step += 1
            if step % SAVE_EVERY == 0:
                save_ms = int(pace_ms * (3 + 2 * chance()))
                made.append((int(now_ms), kinds.SAVE, save_ms, "", 0))
                now_ms += save_ms
        self.now_ms, self._step = now_ms, step
        return made


def with_age(steps_per_second, device_clock, targets):
    kind = f"{steps_per_second}/s" + " with the device's clock" * device_clock
    job, stored, sizes, ticks = LongJob(steps_per_second, device_clock), None, [], {}

    def advance(stored, new, as_of):
        ledger = Ledger("job", OPTIONS, stored)
        ledger.add_compact(new)
        ledger.tick(as_of)
        return ledger.dump()

    for hours in range(12, 50 * 24 + 1, 12):
        as_of = EPOCH + hours * 3600
        stored = advance(stored, job.events_until(as_of - 60), as_of - 60)
        ticks[hours / 24] = (stored, job.events_until(as_of), as_of)
        stored = advance(*ticks[hours / 24])
        sizes.append(len(stored))
    # Taken in turn, so that a change in the machine's speed hits both.
    rounds = [[cpu_seconds(lambda d=day: advance(*ticks[d])) for day in (5, 50)] for _ in range(30)]
    young, old = map(min, zip(*rounds, strict=True))
    print(f"{kind}: a tick {young * 1000:.1f} ms on day 5, {old * 1000:.1f} on day 50")
    targets.at_most(f"largest state at {kind}", max(sizes) / 1000, 512, " KB")
    # The margin is for the noise of timing.
    targets.at_most(f"a tick on day 50 against day 5 at {kind}", old / young, 1.1)


def with_restarts(targets):
    """Each restart resumes a few steps past the last one logged, so that it has no exact parent."""

    def tick_seconds(restarts):
        ledger = Ledger("job", OPTIONS)
        for n in range(restarts):
            ledger.add(batch([event(60 * n, "JOB_START"), *steps(60 * n + 10, 15 * n, 10)]))
        ledger.tick(60 * restarts)
        stored = ledger.dump()
        return cpu_seconds(lambda: tick(stored, b"", 60 * restarts + 60), repeats=5)

    few, many = tick_seconds(600), tick_seconds(6_000)
    print(f"a tick after 600 restarts {few * 1000:.0f} ms, after 6,000 {many * 1000:.0f} ms")
    targets.at_most("a tick after ten times the restarts", many / few, 12)


def with_runs(targets):
    """A name that starts afresh every minute."""

    def tick_seconds(runs):
        ledger = Ledger("job", OPTIONS)
        for start in range(0, 60 * runs, 60):
            end = event(start + 20, "JOB_END", outcome="SUCCEEDED")
            ledger.add(batch([event(start, "JOB_START"), *steps(start + 10, 0, 10), end]))
        ledger.tick(60 * runs)
        ledger.history.note_written(ledger.history.changed_days())
        stored = ledger.dump()
        return cpu_seconds(lambda: tick(stored, b"", 60 * runs + 60), repeats=5)

    few, many = tick_seconds(600), tick_seconds(6_000)
    print(f"a tick after 600 runs {few * 1000:.0f} ms, after 6,000 {many * 1000:.0f} ms")
    targets.at_most("a tick after ten times the runs", many / few, 1.5)


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        against_library(Path(folder), targets)
    with_restarts(targets)
    with_runs(targets)
    for steps_per_second, device_clock in (1, False), (10, False), (1, True):
        with_age(steps_per_second, device_clock, targets)
    targets.exit()
