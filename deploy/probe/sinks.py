"""The pipeline's two sinks, as the probe reads them."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud import monitoring_v3

from goodstream.accounting.states import State
from goodstream.analysis.metrics import METRICS
from goodstream.deploy.probe import remedies
from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE
from goodstream.pipeline.sinks import time_series
from goodstream.protos.health_pb2 import Health
from goodstream.storage.bucket import BucketError
from goodstream.storage.results import Results

Found = TypeVar("Found")

_MAX_FAILURES_IN_A_ROW = 3
_TIMEOUT_SECONDS = 15
_LOOK_BACK_SECONDS = 3_600


class SinkReader(ABC):
    """A read that fails finds nothing, and after a few in a row reading stops.

    Attributes:
        error: Why the last read failed, if it did.
        shown: The job's states so far, and when each first showed, by the monotonic clock.
        read_remedy: What to do if the sink cannot be read.
        write_remedy: What to do if the job does not show in it.
    """

    hop: str
    read_remedy: str
    write_remedy: str

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.shown: dict[str, float] = {}
        self._failures = 0

    @property
    def is_given_up(self) -> bool:
        return self._failures >= _MAX_FAILURES_IN_A_ROW

    def heartbeats(self) -> list[Health] | None:
        """The recent ones, or None if the read failed."""
        return self._tried(self._heartbeats)

    def look_for(self, job: str) -> None:
        """Adds to `shown`, until that has the job's death."""
        if State.DOWN not in self.shown:
            for state in self._tried(lambda: self._states(job)) or ():
                self.shown.setdefault(state, time.monotonic())

    @abstractmethod
    def _heartbeats(self) -> list[Health]: ...

    @abstractmethod
    def _states(self, job: str) -> list[str]: ...

    def _tried(self, read: Callable[[], Found]) -> Found | None:
        if self.is_given_up:
            return None
        try:
            found = read()
        except (BucketError, exceptions.GoogleAPIError, GoogleAuthError) as error:
            self.error, self._failures = error, self._failures + 1
            return None
        self.error, self._failures = None, 0
        return found


class BucketReader(SinkReader):
    hop = "bucket"
    read_remedy = remedies.READ_BUCKET
    write_remedy = remedies.WRITE_BUCKET

    def __init__(self, results: Results) -> None:
        super().__init__()
        self._results = results

    def _heartbeats(self) -> list[Health]:
        health = self._results.health()
        return [] if health is None else [health]

    def _states(self, job: str) -> list[str]:
        snapshot = self._results.job(job)
        return [] if snapshot is None else [snapshot.state]


class MonitoringReader(SinkReader):
    hop = "monitoring"
    read_remedy = remedies.READ_MONITORING
    write_remedy = remedies.WRITE_MONITORING

    def __init__(self, project: str) -> None:
        super().__init__()
        self._project = project
        self._host = os.environ.get(MONITORING_HOST_VARIABLE) or None
        if self._host is None and os.environ.get("PUBSUB_EMULATOR_HOST"):
            self.error = ValueError("Pub/Sub is emulated, so Google's Monitoring has no points")
            self.read_remedy, self._failures = remedies.LOCAL_MONITORING, _MAX_FAILURES_IN_A_ROW

    def _heartbeats(self) -> list[Health]:
        return [
            Health(
                subscription=series.resource.labels["job"],
                as_of=point.interval.end_time.ToMicroseconds() / 1e6,
                lag_seconds=point.value.double_value,
            )
            for series in self._series("pipeline/lag_seconds")
            for point in series.points
        ]

    def _states(self, job: str) -> list[str]:
        return [
            series.metric.labels["state"]
            for series in self._series("job/state", f'resource.labels.job = "{job}"')
            if any(point.value.int64_value for point in series.points)
        ]

    def _series(self, metric: str, *terms: str) -> list[Any]:
        now = int(time.time())
        request = {
            "name": f"projects/{self._project}",
            "filter": " AND ".join([f'metric.type = "{METRICS[metric].type}"', *terms]),
            "interval": {
                "start_time": {"seconds": now - _LOOK_BACK_SECONDS},
                "end_time": {"seconds": now + time_series.MAX_AHEAD_SECONDS},
            },
        }
        client = time_series.client(self._host)
        try:
            found = client.list_time_series(request, retry=None, timeout=_TIMEOUT_SECONDS)
            return [monitoring_v3.TimeSeries.pb(series) for series in found]
        except exceptions.NotFound as error:
            # A metric is unknown until some minutes after its descriptor or its first point.
            if "Cannot find metric" in error.message:
                return []
            raise
