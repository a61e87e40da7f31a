"""Lets ml-goodput-measurement's own recorders publish to goodstream. It is not imported."""

from collections.abc import Mapping
from typing import Any

from goodstream.trainers.job import Job
from goodstream.trainers.log import warn
from goodstream.trainers.recorder import GoodputRecorder, record_entry
from goodstream.trainers.registry import recording_job


class CloudLogger:
    """Has the two methods that the library's recorders call on their Cloud Logging client."""

    def __init__(self, job: Job | None) -> None:
        self._job = job
        self._recorder = GoodputRecorder(job)
        self._said_it_is_off = False

    def write_cloud_logging_entry(self, entry: Mapping[str, Any] | None) -> None:
        """Never raises. Like our recorder, it waits only at the job's end."""
        if entry is None:
            return
        if self._job is not None:
            try:
                if not record_entry(self._job, entry) and "event_type" not in entry:
                    raise ValueError(f"no known event has the keys {list(entry)}")
            except Exception as error:
                self._job.sender.warn_once("library", f"ignoring a recorder's entry: {error!r}")
        elif not self._said_it_is_off:
            self._said_it_is_off = True
            warn("dropping entries, as recording is off")

    def flush(self, timeout_s: float | None = None) -> bool:
        return self._recorder.flush(timeout_s)


def create_cloud_logger(config: object) -> CloudLogger:
    """The `cloud_logger` for the library's GoodputRecorder and ElasticGoodputRecorder.

    The job's name is the config's. With recording off it drops everything: given None, the library
    would connect to Cloud Logging.
    """
    return CloudLogger(recording_job(config))
