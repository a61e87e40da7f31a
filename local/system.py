"""Local mode: both embedded services and the pipeline, in this process."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions

from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.local.direct import run_directly
from goodstream.local.disk import Disk
from goodstream.local.housekeeping import keeping_house
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.local.service import PROJECT
from goodstream.pipeline import graph
from goodstream.pipeline.rivals import sole_writer
from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE, Settings
from goodstream.storage.bucket import BUCKET_VARIABLE


def run_local(
    folder: Path,
    settings: Settings,
    pubsub_port: int,
    monitoring_port: int,
    archive_days: int,
    totals_days: int,
    stop: threading.Event,
    on_ready: Callable[[dict[str, str]], None],
    on_start: Callable[[], None] = lambda: None,
) -> None:
    """Runs until `stop` is set.

    `on_start` is called once the folder is ours, and `on_ready` gets the environment that reaches
    the services.
    """
    disk = Disk(folder)
    with (
        Broker(folder, pubsub_port, disk) as broker,
        sole_writer(settings.bucket),
        disk.told_once(),
        MonitoringEndpoint(folder, monitoring_port) as monitoring,
        keeping_house(Path(settings.bucket), archive_days, totals_days),
    ):
        on_start()
        # This is where the reader looks for a service without credentials and TLS.
        os.environ["PUBSUB_EMULATOR_HOST"] = broker.host
        local = replace(
            settings, project=PROJECT, monitoring_host=monitoring.host, sends_beacons=True
        )
        environment = {
            "PUBSUB_EMULATOR_HOST": broker.host,
            "M_GOODPUT_DESTINATION": TOPIC,
            BUCKET_VARIABLE: settings.bucket,
            MONITORING_HOST_VARIABLE: monitoring.host,
        }
        run_directly(
            lambda pipeline: graph.build(pipeline, SUBSCRIPTION, local),
            PipelineOptions([], streaming=True),
            stop,
            lambda: on_ready(environment),
        )
