"""One run of a PyTorch framework's training loop, as its callback records it.

The state is kept here and not in the callback, which frameworks copy and pickle.
"""

import sys
from typing import Any

from goodstream.common.formatting import as_name
from goodstream.trainers.adapters import plain_loop
from goodstream.trainers.adapters.batches import Batches
from goodstream.trainers.adapters.loop import Loop
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.config import with_defaults
from goodstream.trainers.job import Job
from goodstream.trainers.recorder import GoodputRecorder
from goodstream.trainers.registry import recording_job, running_job


class Recording(Loop):
    """Without a job it records nothing."""

    recorder: GoodputRecorder

    def __init__(self, job: Job | None = None, callback: object = None) -> None:
        super().__init__(GoodputRecorder(job))
        self.job, self.callback = job, callback
        # A job that the script has started is for the script to end.
        self._is_own = job is not None and not job.running
        self._had_stepped = job is not None and job.running and job.has_stepped
        self._on_device: object = None
        self._loss: object = None
        self.batches = None if job is None else Batches(job.settings)
        if self._is_own:
            self.recorder.record_job_start_time()
        if not self._had_stepped:
            self.start_preparation()

    def prepared(self, target_steps: float, ranks: int, device: Any) -> None:
        """`device` is a torch.device. A target that is not positive and finite is none."""
        if self.job is None:
            return
        self.end_preparation()
        torch = sys.modules["torch"]
        # It is ready when all that the device has been given is done.
        self._on_device = torch.empty(0, device=device) if device.type == "cuda" else None
        self.job.settings.describe(
            goodput_target_steps=int(target_steps) if 0 < target_steps < float("inf") else 0
        )
        # The job counts CUDA's devices itself, since one rank may use several.
        if device.type not in ("cpu", "cuda"):
            self.job.settings.describe(
                goodput_chips=ranks, goodput_accelerator_type=as_name(device.type)
            )

    def start_step(self, step: int) -> None:
        if self.step is None and self.job and self.job.has_stepped and not self._had_stepped:
            # The script records the steps itself, perhaps under other numbers.
            self.job, self.batches, self.recorder = None, None, GoodputRecorder(None)
        super().start_step(step)

    def loading(self) -> Watch:
        self.recorder.record_data_loading_start_time()
        yield
        self.recorder.record_data_loading_end_time()

    def note_loss(self, loss: Any) -> None:
        """A step's last one stands for it. Anything but a tensor is ignored."""
        if self.job is not None and hasattr(loss, "detach"):
            self._loss = loss.detach()

    def note_steps_done(self, steps: int) -> None:
        if self.step is not None and steps > self.step:
            result, self._loss = self._loss, None
            if self._on_device is not None:
                result = {"loss": result, "device": self._on_device}
            self.recorder.record_step_result(self.step, result)

    def note_complete(self, steps: int) -> None:
        """Training is over by the framework's own rules, whatever it had planned."""
        if self.job is not None:
            self.job.settings.describe(goodput_target_steps=steps)

    def end(self) -> None:
        global _current
        if self is _current:
            _current = _NONE
        if self._is_own and self.job is not None:
            self.job.end()


_NONE = _current = Recording()


def check(config: object) -> None:
    """Raises ValueError for a bad setting. The name and the destination may come later."""
    with_defaults(config, run_name="unnamed")


def begin(callback: object, config: object, name: str) -> None:
    """Does nothing for a trainer that runs inside another."""
    global _current
    if _current is _NONE:
        plain_loop.give_way()
        job = running_job() or recording_job(with_defaults(config, run_name=as_name(name)))
        _current = Recording(job, callback)


def current() -> Recording:
    return _current


def of(callback: object) -> Recording:
    """The current one if that callback began it. A trainer may have been given two."""
    return _current if _current.callback is callback else _NONE
