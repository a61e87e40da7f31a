"""Says where a rank's training thread is when it has been silent for a while.

Whether that silence is a hang is for the accounting to say, which knows the job's pace. In a hang
nearly all ranks only wait for another. Of those, none but the first rank says anything.
"""

import contextlib
import linecache
import re
import sys
import time
import traceback
from collections.abc import Iterable
from pathlib import Path

import orjson

from goodstream.common.evidence import is_library
from goodstream.common.reasons import Reason
from goodstream.trainers.events import Event
from goodstream.trainers.failures import Frame, failure, telling_frames
from goodstream.trainers.identity.rank import count_ranks, this_rank

# A little under the least that counts as a stall, so that the first word of one has its place.
SILENCE_SECONDS = 50.0
_FRAMES_SHOWN = 3
# All ranks may be stuck alike, as when a file system is. So they take turns, but all have had
# theirs well before NCCL's watchdog ends the job, which is after ten minutes by default.
_TURNS_A_SECOND = 16
_LONGEST_ROUND_SECONDS = 256

# A thread whose innermost frame is in one of these files, or on such a line, waits for other ranks
# or for a device that does.
_WAITING_FILE = re.compile(
    r"/torch/(?:distributed/(?!checkpoint/filesystem)|nn/parallel/)|/deepspeed/comm/|/horovod/"
    r"|/jax/_src/(?:api|array|dispatch|pjit|interpreters/pxla)\.py|/multihost_utils\.py"
)
_WAITING_LINE = re.compile(r"block_until_ready\(|synchronize\(|\.item\(\)")
# DDP waits at the end of the backward pass, which may also be stuck by itself.
_BACKWARD_FILE = re.compile(r"/torch/autograd/(?:graph|__init__)\.py")


class HangWatch:
    """Used from one thread.

    A job that hangs stays in one place, which is reported once. One that only takes its time may
    hang later, so it is looked at again whenever its silence has doubled.
    """

    def __init__(self) -> None:
        self._progress = self._step = -1
        self._silent_since = time.monotonic()
        self._next_look = 0.0
        self._last_silences = (0.0, 0.0)
        self._reported = ""
        # Since its last step, it has said that it is busy with something of its own.
        self._is_suspect = False

    def look(self, progress: int, step: int, thread: int, is_first_rank: bool) -> Event | None:
        """`progress` is a count of what the job has recorded."""
        now = time.monotonic()
        if progress != self._progress:
            self._is_suspect &= step == self._step
            self._last_silences = self._last_silences[1], now - self._silent_since
            self._progress, self._step, self._reported = progress, step, ""
            self._silent_since, self._next_look = now, now + SILENCE_SECONDS
        if now < self._next_look:
            return None
        if not is_first_rank and now < self._silent_since + self._seconds_until_turn():
            return None
        self._next_look = now + (now - self._silent_since)
        innermost = sys._current_frames().get(thread)
        if innermost is None:
            return None
        walked = traceback.walk_stack(innermost)
        frames = [(each.f_code.co_filename, n, each.f_code.co_name) for each, n in walked]
        is_waiting = False
        # The job may hang in the middle of importing its framework.
        with contextlib.suppress(Exception):
            is_waiting = count_ranks() > 1 and _is_waiting(telling_frames(frames)[0])
        event = hang_in(frames, is_waiting)
        is_news = is_first_rank or self._is_suspect or not is_waiting
        if event.failure.evidence == self._reported or not is_news:
            return None
        self._reported, self._is_suspect = event.failure.evidence, not is_waiting
        return event

    def _seconds_until_turn(self) -> float:
        """Steps that always take minutes are no reason for every rank to speak in each."""
        turn_seconds = (this_rank() or 0) / _TURNS_A_SECOND % _LONGEST_ROUND_SECONDS
        return max(SILENCE_SECONDS, 2 * min(self._last_silences)) + turn_seconds


def hang_in(innermost_first: Iterable[Frame], is_waiting: bool = False) -> Event:
    """The innermost frames, and the trainer's own if those are all a library's."""
    frames = telling_frames(innermost_first)
    shown = frames[:_FRAMES_SHOWN]
    own = [frame for frame in frames if not is_library(frame[0])]
    if own and own[0] not in shown:
        shown[-1] = own[0]
    places = ", from ".join(f"`{name}`, {Path(file).name}:{line}" for file, line, name in shown)
    event = failure(Reason.HANG, f"a wait for other ranks at {places}" if is_waiting else places)
    # It keeps its rank, by which the accounting knows which earlier report it replaces.
    event.failure.is_consequence = is_waiting
    return event


def _is_waiting(innermost: Frame) -> bool:
    file, line, _ = innermost
    # NCCL's collectives do not hold up the thread, which may then block on any line at all.
    if by_nccl := _has_unfinished_collective("_dump_nccl_trace_json"):
        return True
    if _BACKWARD_FILE.search(file):
        # Gloo's may finish out of order, so its counts are trusted only here.
        by_gloo = _has_unfinished_collective("_dump_fr_trace_json")
        return by_nccl is None if by_gloo is None else by_gloo
    source = linecache.getline(file, line or 0)
    return bool(_WAITING_FILE.search(file) or _WAITING_LINE.search(source))


def _has_unfinished_collective(dump: str) -> bool | None:
    """By the counts of one of torch's flight recorders, or None if it has none.

    Without the collectives themselves, the dump asks nothing of the device.
    """
    try:
        c10d = sys.modules["torch._C._distributed_c10d"]
        groups = orjson.loads(getattr(c10d, dump)(False, False))["pg_status"].values()
        unfinished = [
            int(each["last_enqueued_collective"]) > int(each["last_completed_collective"])
            for each in groups
        ]
    except Exception:  # It is private, and differs between versions.
        return None
    return any(unfinished) if unfinished else None
