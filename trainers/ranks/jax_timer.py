"""What a JAX process's host can see of its own time: how long it kept its devices idle.

A step's collectives are inside its compiled program, so computing and waiting for the others look
alike. A host that is slow while its devices still have work holds nobody up, and adds nothing.

The other hosts' own times are near zero, so a late one's `excess_percent` can be huge.
"""

import sys
from typing import TYPE_CHECKING, Any

from goodstream.trainers.events import now_micros
from goodstream.trainers.ranks.timer import MeasuringTimer, Step

if TYPE_CHECKING:
    from goodstream.trainers.job import Job


class JaxTimer(MeasuringTimer):
    """Goes by the steps' results. In a loop that gives none, it has only the waits for data."""

    # The devices are idle until the next step is dispatched.
    steps_disturbed = 2

    def __init__(self, job: "Job", rank: int) -> None:
        super().__init__(job, rank)
        # Of the step under way: the idle time and its part in loads, if it has had a result.
        self._idle: tuple[int, int] | None = None
        self._has_had_result = self._has_loaded = False
        # Since the last result, the time in loads for which the devices were idle.
        self._data_micros = self._load_began_micros = 0
        self._waited_micros, self._missed_loads = job.waits.waited_micros, job.waits.missed_loads

    def load_changed(self, micros: int) -> None:
        began, idle_since = self._load_began_micros, self._job.clock.idle_since_micros
        self._load_began_micros, self._has_loaded = self._job.load_began_micros, True
        if began and idle_since and self._has_had_result:
            self._data_micros += max(micros - max(began, idle_since), 0)

    def result_came(self, value: object) -> None:
        try:
            if not self.has_stopped:
                self._note_dispatch(_unfinished(value))
        except Exception as error:
            self.stop(error)

    def _note_dispatch(self, queued: list[Any]) -> None:
        job, micros = self._job, now_micros()
        # If the step is done already, its call may have waited for the other ranks. Then all that
        # is sure is that the dispatch came after the step's start and its loads.
        dispatched = micros if queued else max(job.step_micros, job.loaded_micros)
        if self._has_had_result:
            idle_micros = max(dispatched - (job.clock.idle_since_micros or dispatched), 0)
            earlier_idle, earlier_data = self._idle or (0, 0)
            self._idle = earlier_idle + idle_micros, earlier_data + self._data_micros
        self._has_had_result, self._data_micros = True, 0
        job.clock.watch_until_idle(queued, micros)

    def _end_step(self, step: Step | None) -> None:
        idle, self._idle, waits = self._idle, None, self._job.waits
        are_waits_known = self._has_loaded and waits.missed_loads == self._missed_loads
        if are_waits_known and not self._job.clock.has_results:
            waited_micros = waits.waited_micros - self._waited_micros
            idle = waited_micros, waited_micros
        self._waited_micros, self._missed_loads = waits.waited_micros, waits.missed_loads
        if step and idle:
            self._report(step, *idle)


def _unfinished(value: object) -> list[Any]:
    """All of a step's outputs are ready together, so one stands for them."""
    leaves = sys.modules["jax"].tree_util.tree_leaves(value)
    array = next((leaf for leaf in reversed(leaves) if hasattr(leaf, "is_ready")), None)
    return [] if array is None or array.is_deleted() or array.is_ready() else [array]
