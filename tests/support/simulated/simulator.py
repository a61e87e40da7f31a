"""Simulated training jobs that know their own true goodput.

The truth is written down as the job runs, from what it really did, and shares no code with the
ledger. Entries are those of ml-goodput-measurement's recorder and of Orbax.
"""

import random
from collections import Counter

WASTED = "WASTED_PROGRESS_FROM_DISRUPTION"
RECOVERY = "INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION"
SAVE = "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME"
RESTORE = "UNPRODUCTIVE_CHECKPOINT_RESTORE_TIME"
EPOCH = 1_780_000_000.0


class SimulatedJob:
    def __init__(self, name="job", seed=0, start=EPOCH, step_seconds=2.0, jitter=0.03):
        self.name, self.now, self.step_seconds, self.jitter = name, start, step_seconds, jitter
        self.random = random.Random(seed)
        self.entries = []
        self.disruptions = -1
        self.log_every, self.loads = 1, False
        self._compile = 0.0
        # Each is [start, end, label]; a step's label is None until its fate is known.
        self._history = []
        # The history items that made the present model. A checkpoint is the start of such a list.
        self._model = []
        self.checkpoints = {0: self._model}

    @property
    def step(self):
        return len(self._model)

    def log(self, **entry):
        self.entries.append({"job_name": self.name, **entry})

    def spend(self, seconds, label):
        self._history.append([self.now, self.now + seconds, label])
        self.now += seconds

    def span(self, key, seconds, label, **extra):
        self.log(**{f"{key}_start_time": self.now}, **extra)
        self.spend(seconds, label)
        self.log(**{f"{key}_end_time": self.now}, **extra)

    def start(self, resume=0, init=20.0, compile_seconds=40.0):
        self.disruptions += 1
        self.log(job_start_time=self.now)
        self.spend(1.0, "OTHER")
        self.span("tpu_init", init, "TPU_INITIALIZATION")
        self.span("training_prep", init / 2, "TRAINING_PREP")
        if resume:
            self._checkpoint("restore", "checkpoint_manager", resume, init / 3, RESTORE)
        self.span("data_loading", init / 4, "DATA_LOADING_SYNC")
        self._model, self._compile = self.checkpoints[resume][:resume], compile_seconds
        return self

    def resize(self, resume, scale_up=False, wait=50.0, reinit=30.0):
        self.disruptions += 1
        kind = "elastic_scale_up" if scale_up else "elastic_slice_down"
        self.span("elastic_wait", wait, kind.upper(), elastic_wait_event_type=kind)
        self.span("elastic_reinit", reinit, "ELASTIC_REINITIALIZATION")
        self._model, self._compile = self.checkpoints[resume][:resume], 0.0
        return self

    def train(self, steps, save_every=0, save_seconds=4.0):
        for _ in range(steps):
            if self.step % self.log_every == 0:
                self.log(step_count=self.step, step_start_time=self.now)
            if self._compile:
                self.spend(self._compile, "PROGRAM_STARTUP")
                self._compile = 0.0
            seconds = self.step_seconds * (1 + self.random.uniform(-self.jitter, self.jitter))
            if self.loads:
                self.log(data_loading_start_time=self.now + 0.1 * seconds)
                self.log(data_loading_end_time=self.now + self.random.uniform(0.1, 0.4) * seconds)
            self._model.append(len(self._history))
            self.spend(seconds, None)
            if save_every and self.step % save_every == 0:
                self.save(save_seconds)
        return self

    def save(self, seconds=4.0):
        self._checkpoint("save", "checkpoint_manager_blocking", self.step - 1, seconds, SAVE)
        self.checkpoints[self.step] = self._model
        return self

    def evaluate(self, seconds, name="eval"):
        self.span(
            "custom_badput_event", seconds, "CUSTOM_BADPUT_EVENTS", custom_badput_event_type=name
        )
        return self

    def stall(self, seconds):
        self.spend(seconds, "STALL")
        return self

    def crash(self, down_seconds):
        """Dies as a step begins."""
        if self.step % self.log_every == 0:
            self.log(step_count=self.step, step_start_time=self.now)
        self.spend(down_seconds, RECOVERY)
        return self

    def finish(self):
        self.log(job_end_time=self.now)
        return self

    def truth(self, window=None):
        """Seconds by label, with "productive" for the steps that survive."""
        since = self.now - window if window else 0
        surviving = set(self._model)
        seconds = Counter()
        for index, (start, end, label) in enumerate(self._history):
            label = label or ("productive" if index in surviving else WASTED)
            seconds[label] += max(end - max(start, since), 0)
        return seconds

    def _checkpoint(self, event_type, prefix, step, seconds, label):
        times = {f"{prefix}_start_time": self.now, f"{prefix}_duration_secs": seconds}
        self.log(event_type=event_type, step=step, directory="gs://runs/a", **times)
        self.spend(seconds, label)


def eventful_job(seed, start=EPOCH, attempts=4):
    """Some hours of restarts, rollbacks, forward jumps, resizes, stalls and evaluations."""
    chance = random.Random(seed)
    job = SimulatedJob(seed=seed, start=start, step_seconds=chance.choice([2.0, 5.0, 9.0]))
    job.loads = chance.random() < 0.5
    job.start()
    for attempt in range(attempts):
        if attempt:
            resume = chance.choice(sorted(job.checkpoints)[-4:])
            if chance.random() < 0.3:
                job.crash(chance.uniform(1, 30)).resize(resume, scale_up=chance.random() < 0.5)
            else:
                job.crash(chance.uniform(20, 3000)).start(resume)
        for _ in range(chance.randint(2, 4)):
            job.train(int(chance.uniform(300, 1200) / job.step_seconds), save_every=70)
            if chance.random() < 0.5:
                job.evaluate(chance.uniform(10, 200), chance.choice(["eval", "sdc_check"]))
            elif chance.random() < 0.5:
                job.stall(chance.uniform(100, 600))
        job.train(30)
    return job
