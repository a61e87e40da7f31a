"""Runs the graph in this process, on Beam's BundleBasedDirectRunner with `patches`.

It has one thread, so a service that hangs delays the ticks.
"""

import gc
import logging
import math
import threading
import time
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct import bundle_factory, clock, direct_runner, executor
from apache_beam.runners.direct.consumer_tracking_pipeline_visitor import (
    ConsumerTrackingPipelineVisitor,
)
from apache_beam.utils.timestamp import Timestamp
from google.auth.exceptions import GoogleAuthError

from goodstream.local import patches
from goodstream.local.reader import Reader
from goodstream.local.service import LocalError
from goodstream.pipeline import graph
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.unsaved import UNSAVED

# How long a drain may take, and how much longer for each key that it has to save.
_DRAIN_SECONDS = 20
_DRAIN_SECONDS_A_KEY = 0.1
# A tick makes thousands of rows and drops them. At Python's 700, looking for cycles among them
# takes a fifth of its time.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000

_log = logging.getLogger(__name__)


def run_directly(subscription: str, settings: Settings, stop: threading.Event) -> None:
    """Runs until `stop` is set, then drains. One pipeline at a time in a process."""
    try:
        reader = Reader(subscription)
    except GoogleAuthError as error:
        raise LocalError(f"cannot sign in to Pub/Sub: {error}") from error
    # Plain DirectRunner might choose Prism, and download it.
    runner = direct_runner.BundleBasedDirectRunner()
    pipeline = beam.Pipeline(runner, PipelineOptions([], streaming=True))
    graph.build(pipeline, subscription, settings)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with patches.inspect_each_dofn_once(), reader.leases.renewed():
        running = start(pipeline, reader)
        end = _await_end(running, reader, stop)
        running.executor_service.shutdown()
        if end is None:
            _log.warning("stopping before every job was saved; the next start reads the rest again")
        elif end.exception:
            raise LocalError(f"the pipeline stopped: {end.exception}")
        else:
            UNSAVED.flush(math.inf)


def start(pipeline: beam.Pipeline, reader: Reader) -> Any:
    """As the runner's `run_pipeline`, which takes no subclasses of its parts."""
    pipeline.replace_all(direct_runner._get_transform_overrides(pipeline.options))
    steps = ConsumerTrackingPipelineVisitor()
    pipeline.visit(steps)
    context = patches.PatchedContext(
        pipeline.options,
        bundle_factory.BundleFactory(stacked=True),
        steps.root_transforms,
        steps.value_to_consumers,
        steps.step_names,
        steps.views,
        clock.RealClock(),
    )
    running = executor._ExecutorServiceParallelExecutor(
        steps.value_to_consumers, patches.PatchedRegistry(context, reader), context
    )
    running.start(steps.root_transforms)
    return running


def _await_end(running: Any, reader: Reader, stop: threading.Event) -> Any:
    """The runner's report of its end, or None if the drain took too long."""
    deadline = math.inf
    while not (end := running.visible_updates.poll()) and time.monotonic() < deadline:
        if stop.is_set() and deadline == math.inf:
            reader.drain_at = Timestamp.now()
            keys = sum(map(len, running.evaluation_context._transform_keyed_states.values()))
            deadline = time.monotonic() + _DRAIN_SECONDS + keys * _DRAIN_SECONDS_A_KEY
        time.sleep(0.1)
    return end
