"""Says where the training thread is when the job has been silent for a while.

Whether that silence is a hang is for the accounting to say, which knows the job's pace.
"""

import sys
import time
import traceback
from collections.abc import Iterable
from pathlib import Path

from goodstream.common.reasons import Reason
from goodstream.trainers.events import Event
from goodstream.trainers.failures import Frame, failure, telling_frames

# A little under the least that counts as a stall, so that the first word of one has its place.
SILENCE_SECONDS = 50.0
_FRAMES_SHOWN = 3


class HangWatch:
    """Used from one thread.

    A job that hangs stays in one place, which is reported once. One that only takes its time may
    hang later, so it is looked at again whenever its silence has doubled.
    """

    def __init__(self) -> None:
        self._progress = -1
        self._silent_since = self._next_look = 0.0
        self._reported = ""

    def look(self, progress: int, thread: int) -> Event | None:
        """`progress` is a count of what the job has recorded."""
        now = time.monotonic()
        if progress != self._progress:
            self._progress, self._reported = progress, ""
            self._silent_since, self._next_look = now, now + SILENCE_SECONDS
        if now < self._next_look:
            return None
        self._next_look = now + (now - self._silent_since)
        innermost = sys._current_frames().get(thread)
        if innermost is None:
            return None
        walked = traceback.walk_stack(innermost)
        event = hang_in((each.f_code.co_filename, n, each.f_code.co_name) for each, n in walked)
        if event.failure.evidence == self._reported:
            return None
        self._reported = event.failure.evidence
        return event


def hang_in(innermost_first: Iterable[Frame]) -> Event:
    frames = telling_frames(innermost_first)[:_FRAMES_SHOWN]
    places = (f"`{function}`, {Path(file).name}:{line}" for file, line, function in frames)
    return failure(Reason.HANG, ", from ".join(places))
