"""What the recorder tells whoever measures this rank's own time, and which steps count."""

from typing import TYPE_CHECKING, NamedTuple

from goodstream.protos.limits import MAX_SPAN_SECONDS
from goodstream.trainers.events import this_host

if TYPE_CHECKING:
    from goodstream.trainers.job import Job

# In these, kernels are chosen, memory is allocated, and DDP rebuilds its buckets.
_FIRST_STEPS = 2


class RankTimer:
    """This one measures nothing, as in a job of one rank. No method of any raises or waits."""

    def step_began(self) -> None:
        """The job has the step's number and start."""

    def load_changed(self, micros: int) -> None:
        """A load on the training thread began or ended then. The job knows which."""

    def result_came(self, value: object) -> None:
        """The loop has dispatched the step."""

    def leave_out_step(self) -> None:
        """It holds a save, an evaluation or a compilation, which one rank may do for all."""


class Step(NamedTuple):
    number: int
    start_micros: int


class MeasuringTimer(RankTimer):
    """Lasts for one attempt, and is made as its first step begins."""

    # How many steps are left out for a save or the like, from the one that holds it.
    steps_disturbed = 1

    def __init__(self, job: "Job", rank: int) -> None:
        self._job, self._rank, self._host = job, rank, this_host()
        self._step = Step(job.step, job.step_micros)
        self._steps_to_leave_out = _FIRST_STEPS
        self.has_stopped = False

    def leave_out_step(self) -> None:
        self._steps_to_leave_out = max(self._steps_to_leave_out, self.steps_disturbed)

    def step_began(self) -> None:
        job = self._job
        # The microbatches of a step may all carry its number.
        if job.step == self._step.number:
            return
        self.has_stopped |= job.rank_times.are_given
        if self.has_stopped:
            return
        ended, self._step = self._step, Step(job.step, job.step_micros)
        counts = not self._steps_to_leave_out
        self._steps_to_leave_out = max(self._steps_to_leave_out - 1, 0)
        try:
            self._end_step(ended if counts else None)
        except Exception as error:
            self.stop(error)

    def _end_step(self, step: Step | None, /) -> None:
        """Is given None for one that is left out."""
        raise NotImplementedError

    def _report(self, step: Step, own_micros: int, data_micros: int) -> None:
        # The system's clock may have been set.
        if 0 <= own_micros <= MAX_SPAN_SECONDS * 1_000_000:
            data_micros = min(max(data_micros, 0), own_micros)
            self._job.rank_times.add(
                step.start_micros, step.number, self._rank, self._host, own_micros, data_micros
            )

    def stop(self, fault: Exception) -> None:
        """What it measured after a fault could be wrong."""
        self.has_stopped = True
        warn_unmeasured(self._job, fault)


def warn_unmeasured(job: "Job", fault: Exception) -> None:
    job.sender.warn_once("own time", f"this rank's own time goes unmeasured: {fault!r}")
