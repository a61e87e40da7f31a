"""A simulated job whose host and device each have a clock of their own.

The host queues steps and the device runs them in turn. The truth is the device's: its time on
steps that survive is productive, and while it is idle the cause is whatever the host is doing.
"""

import random
from collections import Counter, deque

from support.ledgers import Event, checkpoint, event
from support.simulated.simulator import EPOCH, RECOVERY, SAVE, WASTED

DATA, COMPILE, CUSTOM = "DATA_LOADING_SYNC", "PROGRAM_STARTUP", "CUSTOM_BADPUT_EVENTS"


class HostAndDevice:
    """
    Attributes:
        read_every: the host reads the loss, and so waits for the device, after so many steps.
        depth: the host blocks while so many steps are queued.
        load_at: "before" a step's entry, "inside" the step, or "after" its dispatch.
        measured: the recorder has the device's clock, and JAX's compilations.
    """

    def __init__(self, seed=0, step_seconds=2.0, **shape):
        self.random = random.Random(seed)
        self.step_seconds, self.load_seconds, self.dispatch_seconds = step_seconds, 0, 0.002
        self.read_every, self.depth, self.load_at = 1, 32, "after"
        self.measured, self.epoch_steps = False, 10**12
        vars(self).update(shape)
        self.now = self._device_free = EPOCH
        self.step, self.disruptions, self.events = 0, -1, []
        self._queue, self._host, self._device = deque(), [], []
        self._compile_seconds = self._freeze_seconds = self._writer = 0

    def start(self, resume=0, compile_seconds=30):
        self.disruptions += 1
        self._writer = self.random.getrandbits(31) + 1 if self.measured else 0
        for each in self._device:
            each["kept"] &= each["step"] < resume
        self.step, self._compile_seconds = resume, compile_seconds
        self._log("JOB_START")
        self._span("TPU_INIT", 20, "TPU_INITIALIZATION")
        return self

    def train(self, steps):
        for _ in range(steps):
            self._load("before")
            self._log("STEP_START", step=self.step % self.epoch_steps)
            if self._load("inside") and self.measured:
                self._log("STEP_DISPATCHED", step=self.step % self.epoch_steps)
            self._dispatch()
            self._load("after")
            self.step += 1
            if self.step % self.read_every == 0:
                self.wait()
        return self

    def wait(self):
        self._spend(max(self._device_free - self.now, 0), "STALL")
        return self

    def recompile(self, seconds):
        self._compile_seconds = seconds
        return self

    def freeze(self, seconds):
        """The device hangs before its next step."""
        self._freeze_seconds = seconds
        return self

    def pause(self, seconds):
        """The host does something that it does not mark."""
        self.wait()._spend(seconds, "STALL")
        return self

    def evaluate(self, seconds):
        self.wait()._span("CUSTOM", seconds, CUSTOM, name="eval")
        return self

    def save(self, seconds):
        """Like Orbax's, it first waits for the steps that are queued."""
        began = self.now
        self.wait()._spend(seconds, SAVE)
        self.events.append(checkpoint("SAVE", began, self.now - began))
        self.events[-1].start_id = self._writer
        return self

    def kill(self, down_seconds):
        self.wait()._spend(down_seconds, RECOVERY)
        return self

    def finish(self):
        self.wait()._log("JOB_END", outcome=Event.SUCCEEDED)
        return self

    def truth(self, window=None):
        since = self.now - window if window else 0
        seconds, runs = Counter(), deque(self._device)
        for start, end, cause in self._host:
            start = max(start, since)
            while runs and start < end:
                busy = runs[0]
                if busy["end"] <= start:
                    runs.popleft()
                    continue
                begins = min(max(busy["start"], start), end)
                until = min(busy["end"], end)
                seconds[cause] += begins - start
                seconds["productive" if busy["kept"] else WASTED] += max(until - begins, 0)
                start = max(until, begins)
            seconds[cause] += max(end - start, 0)
        return seconds

    def _dispatch(self):
        if self._compile_seconds:
            if self.measured:
                micros = round(self._compile_seconds * 1e6)
                name = "train_step" if self._queue else ""
                self._log("COMPILATION", duration_micros=micros, name=name)
            self._spend(self._compile_seconds, COMPILE)
        if len(self._queue) >= self.depth:
            self._spend(max(self._queue.popleft() - self.now, 0), "STALL")
        begins = max(self._device_free, self.now) + self._freeze_seconds
        self._device_free = begins + self._varied(self.step_seconds)
        self._device.append(
            {"start": begins, "end": self._device_free, "step": self.step, "kept": True}
        )
        self._queue.append(self._device_free)
        self._compile_seconds = self._freeze_seconds = 0
        if self.measured:
            self._log("STEP_DONE", at=self._device_free, step=self.step % self.epoch_steps)
        self._spend(self._varied(self.dispatch_seconds), "OTHER")

    def _load(self, place):
        if self.load_seconds and self.load_at == place:
            self._span("DATA_LOADING", self._varied(self.load_seconds), DATA)
            return True
        return False

    def _span(self, kind, seconds, cause, **fields):
        self._log(f"{kind}_START", **fields)
        self._spend(seconds, cause)
        self._log(f"{kind}_END", **fields)

    def _log(self, kind, at=None, **fields):
        self.events.append(event(at or self.now, kind, start_id=self._writer, **fields))

    def _spend(self, seconds, cause):
        self._host.append((self.now, self.now + seconds, cause))
        self.now += seconds

    def _varied(self, seconds):
        return seconds * self.random.uniform(0.97, 1.03)


def eventful_host_and_device(seed, measured):
    """Some hours of a loop of any shape, with all that its events can show happening to it."""
    chance = random.Random(seed)
    step_seconds = chance.choice([0.8, 3.0, 9.0])
    job = HostAndDevice(
        seed,
        step_seconds,
        measured=measured,
        read_every=chance.choice([1, 2, 10, 20, 50, 100]),
        depth=chance.choice([2, 8, 32, 32, 200]),
        dispatch_seconds=chance.choice([0.0004, 0.002, 0.01]),
        load_at=chance.choice(["before", "inside", "after"]) if measured else "after",
        load_seconds=step_seconds * chance.choice([0, 0.01, 0.3]),
    )
    usual_load = job.load_seconds

    def some_steps():
        return 100 * chance.randint(2, 4) * round(3 / step_seconds + 0.2)

    job.start()
    for _ in range(8):
        job.train(some_steps())
        mishaps = ["evaluate", "save", "pause", "freeze", "kill", "slow input", "recompile"]
        mishap = chance.choice(mishaps)
        if mishap == "kill":
            job.save(4).train(100).kill(chance.uniform(700, 2000)).start(job.step - 100)
        elif mishap == "slow input" and usual_load:
            job.load_seconds = 3 * step_seconds
            job.train(100)
            job.load_seconds = usual_load
        elif mishap == "recompile" and measured:
            job.train(7).recompile(chance.uniform(5, 100)).train(93)
        elif mishap in ("pause", "freeze"):
            getattr(job, mishap)(chance.uniform(1200, 1700))
        elif mishap in ("evaluate", "save"):
            getattr(job, mishap)(chance.uniform(5, 200))
    return job.train(some_steps()).finish()
