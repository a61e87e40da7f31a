"""The looping event-time timer that drives both the windows and the heartbeat."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from apache_beam.utils.timestamp import Timestamp

from goodstream.pipeline.settings import Settings
from goodstream.protos.health_pb2 import HealthProgress
from goodstream.protos.stream_pb2 import KeyProgress
from goodstream.protos.versions import STATE_VERSION, require_version

Progress = TypeVar("Progress", KeyProgress, HealthProgress)


@dataclass(frozen=True)
class LoopingTimer(Generic[Progress]):
    """A Beam timer, and the state cell whose `due_ms` says when it should fire."""

    timer: Any
    progress_cell: Any

    def is_running(self) -> bool:
        progress = self.progress_cell.read()
        return progress is not None and bool(progress.due_ms)

    def set(self, progress: Progress, due_ms: int) -> None:
        """Stores the progress and sets the timer. Zero stops the loop."""
        progress.due_ms = due_ms
        self.progress_cell.write(progress)
        if due_ms:
            self.timer.set(Timestamp(micros=due_ms * 1_000))

    def fired(self, timestamp: Timestamp, owner: str) -> Progress | None:
        """The progress, or None if this firing is not the one that is due."""
        progress: Progress | None = self.progress_cell.read()
        if progress is None or not progress.due_ms:
            return None
        require_version(f"the state of {owner}", progress.version, STATE_VERSION)
        if timestamp.micros < progress.due_ms * 1_000:
            # The local runner can fire a timer twice, and clears its successor when it does.
            self.timer.set(Timestamp(micros=progress.due_ms * 1_000))
            return None
        return progress


def loop_start_seconds(timestamp: Timestamp, settings: Settings) -> float:
    """When a loop that an element starts may first fire.

    Never before the present: a backlog is read first, and nothing repeats an earlier pipeline's.
    """
    return max(float(timestamp), settings.clock(float(timestamp)))
