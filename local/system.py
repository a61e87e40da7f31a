"""What surrounds a pipeline in this process: the stand-ins for `up`, and the bucket's folder."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from google.api_core.exceptions import GoogleAPIError
from google.auth.credentials import AnonymousCredentials
from google.pubsub_v1 import PublisherClient, PubsubMessage

from goodstream.common.waiting import pause_until
from goodstream.local.background import in_background
from goodstream.local.broker import TOPIC, Broker
from goodstream.local.direct import run_directly
from goodstream.local.disk import Disk
from goodstream.local.event_folder import EventFolder
from goodstream.local.housekeeping import keep_house
from goodstream.local.leases import LEASE_SECONDS
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE, Settings
from goodstream.storage.bucket import BUCKET_VARIABLE, BucketError, open_bucket
from goodstream.storage.health import last_heartbeat

# Hidden, so that it is no object of the bucket.
_LOCK_NAME = ".pipeline-lock"

_log = logging.getLogger(__name__)


@contextmanager
def stand_ins(
    folder: Path, bucket: str, pubsub_port: int, monitoring_port: int
) -> Iterator[dict[str, str]]:
    """Serves both, and points this process at them. Yields the variables that point others."""
    disk = Disk(folder)
    with (
        Broker(folder, pubsub_port, disk) as broker,
        MonitoringEndpoint(folder, monitoring_port) as monitoring,
    ):
        for handler in logging.getLogger().handlers:
            handler.addFilter(disk.is_worth_logging)
        environment = {
            "PUBSUB_EMULATOR_HOST": broker.host,
            "GOODSTREAM_DESTINATION": TOPIC,
            BUCKET_VARIABLE: bucket,
            MONITORING_HOST_VARIABLE: monitoring.host,
        }
        os.environ.update(environment)
        yield environment


@contextmanager
def sole_writer(bucket: str, archive_days: int = 0, totals_days: int = 0) -> Iterator[None]:
    """If the bucket is a folder, locks it against a second pipeline and deletes what is too old."""
    with ExitStack() as stack:
        if "://" not in bucket:
            try:
                lock = stack.enter_context((Path(bucket) / _LOCK_NAME).open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BucketError(
                    f"another pipeline (`goodstream up` or `run`) is writing to {bucket}, and two "
                    "would overwrite each other's figures: stop that one first"
                ) from None
            except OSError as error:
                _log.warning("cannot lock %s against a second pipeline: %s", bucket, error.strerror)
            housekeeping = partial(keep_house, Path(bucket), archive_days, totals_days)
            stack.enter_context(in_background(housekeeping, threading.Event()))
        yield


@contextmanager
def following(events: str | None, home: Path, stop: threading.Event) -> Iterator[None]:
    """Publishes that folder's events to the stand-in. What is there comes before the first tick."""
    if events is None:
        yield
        return
    with PublisherClient(credentials=AnonymousCredentials()) as client:

        def publish(data: bytes) -> None:
            try:
                client.publish(topic=TOPIC, messages=[PubsubMessage(data=data)], retry=None)
            except GoogleAPIError as error:
                raise OSError(str(error)) from error

        follower = EventFolder(Path(events), home, publish)
        follower.catch_up(stop)
        with in_background(follower.follow, stop):
            yield


def await_redelivery(bucket: str, stop: threading.Event) -> None:
    """Newer messages would come before those that a crash left, and show a gap as downtime.

    `up` need not wait: its broker's leases end with it.
    """
    health = last_heartbeat(open_bucket(bucket))
    if health is not None and health.holds_messages and not health.stopped:
        _log.warning(
            "the last pipeline did not stop cleanly: waiting %d s for Pub/Sub to take back what "
            "it had not saved",
            LEASE_SECONDS,
        )
        pause_until(time.monotonic() + LEASE_SECONDS, stop)


def run_here(subscription: str, project: str, settings: Settings, stop: threading.Event) -> None:
    """Runs the pipeline on the services that the environment names, until `stop` is set."""
    host = os.environ.get(MONITORING_HOST_VARIABLE) or None
    settings = replace(settings, project=project, monitoring_host=host, announces=True)
    if host is None and os.environ.get("PUBSUB_EMULATOR_HOST"):
        # An emulator's events do not belong in a real project's metrics.
        _log.warning(
            "writing no metrics: Pub/Sub is emulated and %s is not set", MONITORING_HOST_VARIABLE
        )
        settings = replace(settings, project=None)
    run_directly(subscription, settings, stop)
