"""The ranks on the launcher's host, and those that cannot speak: the killed and the frozen."""

import contextlib
import math
import signal
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from goodstream.common.reasons import Reason
from goodstream.trainers import failures, hangs
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.launcher import frames

# A rank that can run Python has said by then where it is.
_FROZEN_SECONDS = hangs.SILENCE_SECONDS + 4
_MAX_REMEMBERED = 256
# DeepSpeed exits with minus the signal that killed its rank, which leaves 256 less that.
_SIGNAL_BY_STATUS = {
    256 - number: number
    for number in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
}


@dataclass
class _Rank:
    # What is to be said if it dies without a word, which has its ranks and its pid.
    death: Event
    # By the monotonic clock. Infinite once it has been reported as frozen.
    heard: float


class LocalRanks:
    """Used from one thread.

    Attributes:
        untold_death: that of the first rank to die without a word, until it has been published.
    """

    def __init__(self, launcher_address: str) -> None:
        self._address = launcher_address
        self._running: dict[object, _Rank] = {}
        self._by_pid: dict[int, Event] = {}
        # The processes whose error only followed from another's.
        self._blameless_pids: deque[int] = deque(maxlen=_MAX_REMEMBERED)
        self._first_death: Event | None = None
        self.untold_death: Event | None = None

    @property
    def has_death(self) -> bool:
        return self._first_death is not None

    def on_alive(self, death: Event, connection: object) -> None:
        if connection not in self._running:
            self.on_restart()
        death.time_micros = 0
        self._running[connection] = _Rank(death, time.monotonic())
        self._by_pid[death.process.pid] = death
        if len(self._by_pid) > _MAX_REMEMBERED:
            del self._by_pid[next(iter(self._by_pid))]

    def on_restart(self) -> None:
        """The command has outlived any earlier death."""
        self._first_death = None

    def on_done(self, connection: object) -> None:
        self._running.pop(connection, None)

    def on_disconnect(self, connection: object) -> None:
        if rank := self._running.pop(connection, None):
            rank.death.time_micros = now_micros()
            if self._first_death is None:
                self._first_death = self.untold_death = rank.death

    def identify(self, event: Event, has_first_rank: bool) -> None:
        """Adds what is known here to a parent's word of how its child failed."""
        if not event.HasField("process"):
            return
        told, known = event.failure, self._by_pid.get(event.process.pid)
        if told.is_consequence:
            self._blameless_pids.append(event.process.pid)
            return
        if event.process.pid in self._blameless_pids:
            told.is_consequence = True
            failures.name_rank(event, None, None)
            return
        if known is not None and known.time_micros:
            event.time_micros = known.time_micros
        if not told.HasField("rank"):
            if known is not None and known.failure.HasField("rank"):
                told.rank = known.failure.rank
            elif has_first_rank:
                told.rank = told.local_rank

    def of_exit(self, status: int) -> Event:
        """The command's status, which is not zero, is taken for that of the first rank to die."""
        death = self._first_death
        if death is None or now_micros() - death.time_micros > _FROZEN_SECONDS * 1e6:
            event = failures.from_status(status)
            self.keep_rank_if_alone(event)
            return event
        number = _SIGNAL_BY_STATUS.get(status)
        event = failures.from_signal(number) if number else failures.from_status(status)
        event.time_micros = death.time_micros
        # That is how JAX and NCCL's watchdog end every rank when one has gone.
        if (
            status in (-signal.SIGABRT, failures.SIGNALLED + signal.SIGABRT)
            or number == signal.SIGABRT
        ):
            failures.name_rank(event, None, None)
        elif not event.failure.is_consequence:
            _copy_ranks(death, event)
        return event

    def keep_rank_if_alone(self, event: Event) -> None:
        """The launcher's own variables number its host, if the command starts several ranks."""
        if len({each.failure.rank for each in self._by_pid.values()}) > 1:
            failures.name_rank(event, None, None)

    def seconds_until_frozen(self) -> float:
        heard = min((rank.heard for rank in self._running.values()), default=math.inf)
        return heard + _FROZEN_SECONDS - time.monotonic()

    def find_frozen(self) -> Event | None:
        """A hang, if a rank has run no Python for long. One tells for all that froze by then."""
        if self.seconds_until_frozen() > 0:
            return None
        first = min(self._running.values(), key=lambda rank: rank.heard)
        for rank in self._running.values():
            if time.monotonic() - rank.heard > hangs.SILENCE_SECONDS:
                rank.heard = math.inf
        pid = first.death.process.pid
        if _is_stopped(pid):
            event = failures.failure(Reason.HANG, "a process that a signal or a debugger stopped")
        elif found := frames.ask(self._address, pid):
            event = hangs.hang_in(found)
        else:
            event = failures.failure(Reason.HANG, "a process that does not answer")
        _copy_ranks(first.death, event)
        return event


def _copy_ranks(source: Event, event: Event) -> None:
    told = source.failure
    failures.name_rank(
        event,
        told.rank if told.HasField("rank") else None,
        told.local_rank if told.HasField("local_rank") else None,
    )


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError):
        _, _, fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")
        return fields[:1] in (b"T", b"t")
    return False
