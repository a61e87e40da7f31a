"""One run of a PyTorch framework's training loop, as its callback records it.

The state is kept here and not in the callback, which frameworks copy and pickle.
"""

import sys
from typing import Any

from goodstream.common.formatting import as_name
from goodstream.trainers.config import with_defaults
from goodstream.trainers.job import Job, recording_job, running_job
from goodstream.trainers.recorder import GoodputRecorder


class Recording:
    """Without a job it records nothing.

    Attributes:
        is_evaluating: evaluations may nest, and their loads are not the training loop's.
    """

    def __init__(self, job: Job | None = None, callback: object = None) -> None:
        self._job, self.callback = job, callback
        self.recorder = GoodputRecorder(job)
        self.is_evaluating = False
        # A job that the script has started is for the script to end.
        self._is_own = job is not None and not job.running
        self._had_stepped = job is not None and job.running and job.has_stepped
        self._step: int | None = None
        self._on_device: object = None
        if self._is_own:
            self.recorder.record_job_start_time()
        self._is_preparing = not self._had_stepped
        if self._is_preparing:
            self.recorder.record_training_preparation_start_time()

    def prepared(self, target_steps: float, ranks: int, device: Any) -> None:
        """`device` is a torch.device. A target that is not positive and finite is none."""
        if self._job is None:
            return
        if self._is_preparing:
            self.recorder.record_training_preparation_end_time()
        torch = sys.modules["torch"]
        # It is ready when all that the device has been given is done.
        self._on_device = torch.empty(0, device=device) if device.type == "cuda" else None
        self._job.describe(
            goodput_target_steps=int(target_steps) if 0 < target_steps < float("inf") else 0
        )
        # The job counts CUDA's devices itself, since one rank may use several.
        if device.type not in ("cpu", "cuda"):
            self._job.describe(goodput_chips=ranks, goodput_accelerator_type=as_name(device.type))

    def start_step(self, step: int) -> None:
        """Each of a step's microbatches may call it."""
        if self._step is None and self._job and self._job.has_stepped and not self._had_stepped:
            # The script marks the steps itself, perhaps under other numbers.
            self._job, self.recorder = None, GoodputRecorder(None)
        if step != self._step:
            self._step = step
            self.recorder.record_step_start_time(step)

    def note_steps_done(self, steps: int) -> None:
        if self._step is not None and steps > self._step:
            self.recorder.record_step_result(self._step, self._on_device)

    def note_complete(self, steps: int) -> None:
        """Training is over by the framework's own rules, whatever it had planned."""
        if self._job is not None:
            self._job.describe(goodput_target_steps=steps)

    def end(self) -> None:
        global _current
        if self is _current:
            _current = _NONE
        if self._is_own and self._job is not None:
            self._job.end()


_NONE = _current = Recording()


def check(config: object) -> None:
    """Raises ValueError for a bad setting. The name and the destination may come later."""
    with_defaults(config, run_name="unnamed")


def begin(callback: object, config: object, name: str) -> None:
    """Does nothing for a trainer that runs inside another."""
    global _current
    if _current is _NONE:
        job = running_job() or recording_job(with_defaults(config, run_name=as_name(name)))
        _current = Recording(job, callback)


def current() -> Recording:
    return _current


def of(callback: object) -> Recording:
    """The current one if that callback began it. A trainer may have been given two."""
    return _current if _current.callback is callback else _NONE
