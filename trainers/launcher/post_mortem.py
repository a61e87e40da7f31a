"""What only the launcher can add to why a trainer stopped."""

import math

from goodstream.common.reasons import Reason
from goodstream.trainers import failures
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.launcher.oom import OomKills

# `torchrun` gives its other ranks half a minute to end.
_CRASH_TO_EXIT_MICROS = 60_000_000
# An event of this kind, so long after a crash, shows that the command has outlived it.
_OUTLIVED_MICROS = {Event.JOB_START: 0, Event.STEP_START: 5_000_000}


class PostMortem:
    """Used from one thread."""

    def __init__(self) -> None:
        self.oom_kills = OomKills()
        self._crash: Event | None = None

    def on_crash(self, crash: Event) -> None:
        """Of any Python under the command. Its failure may be nothing to the command."""
        if self._crash is None or not crash.failure.is_consequence or _is_old(self._crash):
            self._crash = crash

    def on_event(self, event: Event) -> None:
        """Of any trainer under the command."""
        outlived_micros = _OUTLIVED_MICROS.get(event.kind, math.inf)
        if self._crash and event.time_micros - self._crash.time_micros > outlived_micros:
            self._crash = None

    def of_exit(self, status: int) -> Event:
        """`status` is the command's, and not zero."""
        seen = failures.from_status(status)
        crash = self._crash
        if seen.failure.reason == Reason.UNKNOWN and crash is not None and not _is_old(crash):
            return crash
        return seen

    def correct(self, event: Event, was_signalled: bool) -> None:
        """Any failure on this host. `was_signalled` is whether the launcher was told to stop."""
        told = event.failure
        may_be_the_kernels = told.reason == Reason.UNKNOWN or "Killed" in told.evidence
        if may_be_the_kernels and self.oom_kills.have_risen():
            told.reason, told.is_consequence = Reason.OUT_OF_MEMORY.value, False
            told.evidence = "the kernel killed a process for want of memory (oom_kill)"
        is_from_torchrun = told.reason == Reason.PREEMPTED and told.is_consequence
        if is_from_torchrun and not (was_signalled or failures.is_under_torchrun()):
            told.reason, told.evidence = Reason.UNKNOWN.value, "torchrun stopped its ranks"


def _is_old(crash: Event) -> bool:
    return now_micros() - crash.time_micros > _CRASH_TO_EXIT_MICROS
