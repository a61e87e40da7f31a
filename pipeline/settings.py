"""What a pipeline is told when it is built."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS

MONITORING_HOST_VARIABLE = "GOODSTREAM_MONITORING_HOST"
LEDGER_BACKUP_SECONDS = 300


def wall_clock(_event_seconds: float) -> float:
    return time.time()


@dataclass(frozen=True)
class Settings:
    """The same for every worker.

    Attributes:
        bucket: `gs://bucket/prefix` or a folder.
        project: Whose Cloud Monitoring gets the points. With None, no points are written.
        monitoring_host: A plain-text endpoint to use in place of Google's.
        workload_location: With a zone or region, the library's `workload/*` metrics go there too.
        essential_metrics: Write only those series of a job that alerts and the fleet's charts read.
        grace_seconds: A tick's figures are as of its own time less this, so events can arrive.
        sink_shards: How many writes to each sink may be under way at once.
        announces: Publish to the subscription's topic, so that a second reader notices.
        clock: The present time, given the event time that the transform has reached.
    """

    bucket: str
    project: str | None = None
    monitoring_host: str | None = None
    windows_seconds: tuple[int, ...] = DEFAULT_WINDOWS_SECONDS
    tick_seconds: float = 60
    grace_seconds: float = 60
    sink_shards: int = 1
    workload_location: str | None = None
    essential_metrics: bool = False
    announces: bool = False
    clock: Callable[[float], float] = wall_clock

    @property
    def archive_seconds(self) -> float:
        """The longest that a job's events wait for the archive."""
        return min(5 * self.tick_seconds, LEDGER_BACKUP_SECONDS)
