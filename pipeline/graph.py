"""The streaming job, the same for every runner.

Dataflow matches a running job's state to its update by name, so no transform may be renamed.
"""

from typing import Any

import apache_beam as beam

from goodstream.pipeline.health import TrackHealth
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.scheduler_day import SchedulerDay
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.sinks.archive import ArchiveSink
from goodstream.pipeline.sinks.bucket import BucketSink
from goodstream.pipeline.sinks.monitoring import MonitoringSink
from goodstream.pipeline.sinks.outbox import WriteThroughOutbox
from goodstream.pipeline.sinks.sink import snapshot_in
from goodstream.pipeline.sinks.workload import WorkloadSink
from goodstream.pipeline.sources import DecodeMessages, wake_live_keys
from goodstream.pipeline.suites import SuiteHistory
from goodstream.pipeline.windows import SlideWindows
from goodstream.protos.stream_pb2 import BucketObject, Report
from goodstream.storage.snapshots import snapshot_object


def build(pipeline: beam.Pipeline, subscription: str, settings: Settings) -> None:
    # With no timestamp attribute, an element's time is its publish time, and none is ever late.
    messages = pipeline | "ReadEvents" >> beam.io.ReadFromPubSub(subscription=subscription)
    results, rejects = compute_results(messages, settings)
    health = rejects | "TrackHealth" >> TrackHealth(subscription, settings)
    write_results((results, health) | "MergeHealth" >> beam.Flatten(), rejects, settings)


def compute_results(messages: Any, settings: Settings) -> tuple[Any, Any]:
    """Archives the jobs' events, and gives the results of both branches and the rejects."""
    decoded = messages | "Decode" >> DecodeMessages()
    days = decoded["days"] | "JoinSchedulers" >> SlideWindows(SchedulerDay, settings)
    decoded["jobs"] = (decoded["jobs"], days["joined"]) | "MergeJoined" >> beam.Flatten()
    decoded["jobs"] | "WriteToArchive" >> WriteThroughOutbox(
        ArchiveSink(settings.bucket, settings.archive_seconds),
        settings.sink_shards,
        at_drain=ArchiveSink(settings.bucket, period_seconds=0),
    )
    start = messages.pipeline | "Start" >> beam.Impulse()
    results, rejects = [], [decoded["rejects"], days["rejects"]]
    for name, kind in ("Jobs", JobAccount), ("Suites", SuiteHistory):
        woken = start | f"Wake{name}" >> beam.FlatMap(wake_live_keys, kind, settings.bucket)
        outputs = (
            (decoded[name.lower()], woken)
            | f"Merge{name}" >> beam.Flatten()
            | f"Slide{name}" >> SlideWindows(kind, settings)
        )
        results.append(outputs["reports"])
        rejects.append(outputs["rejects"])
    return results | "MergeReports" >> beam.Flatten(), rejects | "MergeRejects" >> beam.Flatten()


def write_results(results: Any, rejects: Any, settings: Settings) -> None:
    snapshots = results | "FormatSnapshots" >> beam.Map(_as_object)
    objects = (snapshots, rejects) | "MergeObjects" >> beam.Flatten()
    objects | "WriteToBucket" >> WriteThroughOutbox(
        BucketSink(settings.bucket), settings.sink_shards
    )
    if settings.project is not None:
        results | "WriteToMonitoring" >> WriteThroughOutbox(
            MonitoringSink(
                settings.project,
                settings.monitoring_host,
                settings.essential_metrics,
                settings.tick_seconds,
            ),
            settings.sink_shards,
        )
        if location := settings.workload_location:
            results | "WriteWorkloadMetrics" >> WriteThroughOutbox(
                WorkloadSink(settings.project, settings.monitoring_host, location=location),
                settings.sink_shards,
            )


def _as_object(result: Report) -> BucketObject:
    return snapshot_object(snapshot_in(result))
