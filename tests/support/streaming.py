"""Runs the real graph, up to its sinks, on timed messages and a simulated clock."""

import functools
import json
import math
import tempfile
import uuid
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.window import TimestampedValue

from goodstream.pipeline.graph import compute_results
from goodstream.pipeline.settings import Settings
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION

Event = EventBatch.Event

# The runner copies a DoFn for each bundle, so results come back through this module.
_collected = {}


@dataclass
class Streamed:
    ticks: list
    rejects: list

    @property
    def snapshots(self):
        return [tick.job for tick in self.ticks if tick.HasField("job")]


def stream_snapshots(messages, until, **settings):
    """The job snapshots of every tick up to `until`, in order of time.

    `messages` are pairs of a publish time in seconds and a payload. Each job ticks at its own
    offset in the period, so compare at a snapshot's `as_of`. `settings` are those of `Settings`.
    """
    with tempfile.TemporaryDirectory() as bucket:
        return stream(messages, until, **{"bucket": bucket, **settings}).snapshots


def stream(messages, until, *, start=0, behind_from=math.inf, between=(), **settings):
    """As `stream_snapshots`, with all ticks and rejects. The pipeline is drained at `until`.

    The clock is never before `start`, so earlier messages are a backlog. From `behind_from`
    on it stands at `until`. `between` has pairs of a time and a function to call then.
    """
    run = uuid.uuid4().hex
    ticks, rejects, actions = _collected[run] = [], [], dict(between)
    source = TestStream(coder=beam.coders.BytesCoder())
    timeline = [*messages, *((seconds, run.encode()) for seconds in actions)]
    for seconds, pairs in groupby(sorted(timeline, key=itemgetter(0)), key=itemgetter(0)):
        source.advance_watermark_to(seconds)
        source.add_elements([TimestampedValue(payload, seconds) for _, payload in pairs])
    source.advance_watermark_to_infinity()
    clock = functools.partial(_clamp, start, behind_from, until)
    try:
        options = PipelineOptions([], streaming=True)
        pipeline = beam.Pipeline(BundleBasedDirectRunner(), options)
        payloads = pipeline | source | beam.Filter(_is_message, run).with_output_types(bytes)
        for index, results in enumerate(
            compute_results(payloads, Settings(clock=clock, **settings))
        ):
            results | f"Collect{index}" >> beam.Map(_collect, run, index)
        pipeline.run().wait_until_finish()
    finally:
        del _collected[run]
    ticks.sort(key=lambda tick: tick.job.as_of or tick.suite.as_of)
    return Streamed(ticks, [json.loads(each.data) for each in rejects])


def batch(job, *events):
    """A payload, from tuples of a time in seconds, a kind and perhaps a step."""
    return EventBatch(
        version=EVENTS_VERSION,
        job=job,
        events=[
            Event(time_micros=round(seconds * 1e6), kind=kind, step=step[0] if step else 0)
            for seconds, kind, *step in events
        ],
    ).SerializeToString()


def training(job, start, seconds, first_step=0):
    """Messages for one step a second, sent every 30 s. Step 0 comes with the job's start."""
    messages = [] if first_step else [(start, batch(job, (start, Event.JOB_START)))]
    for offset in range(0, seconds, 30):
        each = range(offset, min(offset + 30, seconds))
        steps = [(start + index, Event.STEP_START, first_step + index) for index in each]
        messages.append((start + each[-1], batch(job, *steps)))
    return messages


def _clamp(start, behind_from, until, event_seconds):
    return until if event_seconds >= behind_from else min(max(start, event_seconds), until)


def _is_message(payload, run, timestamp=beam.DoFn.TimestampParam):
    if payload == run.encode():
        _collected[run][2][float(timestamp)]()
    return payload != run.encode()


def _collect(element, run, index):
    _collected[run][index].append(element)
