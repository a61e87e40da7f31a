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
        # The failures that trainers have told of: the first, and whether any says why.
        self._first_told: Event | None = None
        self._is_explained = False

    def on_crash(self, crash: Event) -> None:
        """Of any Python under the command. Its failure may be nothing to the command.

        Of a script's commands the last counts, but of a job's ranks the first.
        """
        held = self._crash
        if held is None or _is_old(held):
            self._crash = crash
        elif not crash.failure.is_consequence:
            is_same_rank = crash.failure.rank == held.failure.rank and not crash.HasField("process")
            if is_same_rank or _is_vague(held):
                self._crash = crash

    def on_event(self, event: Event) -> None:
        """Of any trainer under the command."""
        if event.kind == Event.FAILURE and event.failure.reason != Reason.HANG:
            if self._first_told is None or _is_old(self._first_told):
                self._first_told, self._is_explained = event, False
            self._is_explained |= not _is_vague(event)
        since = self._crash or self._first_told
        outlived_micros = _OUTLIVED_MICROS.get(event.kind, math.inf)
        if since and event.time_micros - since.time_micros > outlived_micros:
            self.forget()

    def forget(self) -> None:
        self._crash, self._first_told, self._is_explained = None, None, False

    def recent_crash(self) -> Event | None:
        return None if self._crash is None or _is_old(self._crash) else self._crash

    def of_exit(self, seen: Event) -> Event:
        """`seen` is what the command's exit status says."""
        crash = self.recent_crash()
        if crash is None or seen.failure.reason != Reason.UNKNOWN:
            return seen
        if self._first_told and not self._is_explained and not _is_old(self._first_told):
            # A parent tells of a rank's error only after it has waited for the other ranks to end.
            crash.time_micros = min(crash.time_micros, self._first_told.time_micros)
        return crash

    def correct(self, event: Event, was_signalled: bool) -> None:
        """Any failure on this host. `was_signalled` is whether the launcher was told to stop."""
        told = event.failure
        may_be_the_kernels = told.reason == Reason.UNKNOWN or "Killed" in told.evidence
        if may_be_the_kernels and self.oom_kills.have_risen():
            told.reason, told.is_consequence = Reason.OUT_OF_MEMORY.value, False
            told.evidence = "the kernel killed a process for want of memory (oom_kill)"
        is_from_parent = told.reason == Reason.PREEMPTED and told.is_consequence
        if is_from_parent and not (was_signalled or failures.is_stopped_with_peers()):
            told.reason, told.evidence = (
                Reason.UNKNOWN.value,
                "the ranks were stopped by their parent",
            )


def _is_old(crash: Event) -> bool:
    return now_micros() - crash.time_micros > _CRASH_TO_EXIT_MICROS


def _is_vague(event: Event) -> bool:
    return event.failure.is_consequence or event.failure.reason == Reason.UNKNOWN
