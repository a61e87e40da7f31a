"""Runs the graph in this process, on Beam's BundleBasedDirectRunner.

That runner's Pub/Sub reader is replaced, because as it stands it
- leaks a bundle for each Pull and scans them all for ever, which fills a core within hours;
- takes the clock as its watermark, so that during a backlog every job looks dead;
- pulls ten messages at a time, and ends the pipeline when one Pull fails;
- acknowledges a message before anything has been done with it;
- cannot drain.

Three more of its habits are changed:
- It queues a stateful transform's bundles last in, first out. Ticks that catch up would reach the
  sinks out of order, and Monitoring takes no point behind a newer one. With its one worker thread
  it needs no such queue.
- It copies and inspects each DoFn for every bundle, which would be most of its work.
- It looks at every key's timers after each bundle of any transform.

All of this goes through Beam's private API, and its tests fail when that changes.
"""

import functools
import gc
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct import (
    direct_runner,
    executor,
    transform_evaluator,
    watermark_manager,
)
from apache_beam.runners.direct.util import TransformResult
from apache_beam.transforms import userstate
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, MIN_TIMESTAMP, Timestamp
from google.api_core import exceptions
from google.pubsub_v1 import SubscriberClient

from goodstream.local.leases import Leases
from goodstream.pipeline.pubsub import ONE_TRY, TRANSIENT, connect
from goodstream.pipeline.unsaved import UNSAVED

_MESSAGES_PER_PULL = 500
_PULL_RETRY_SECONDS = 1
# A round of the graph costs about the same for one message or a hundred, so let them gather.
_PULL_EVERY_SECONDS = 0.5
_PRUNE_EVERY_SECONDS = 60
# How long a drain may take, and how much longer for each key that it has to save.
_DRAIN_SECONDS = 20
_DRAIN_SECONDS_A_KEY = 0.1
# A tick makes thousands of rows and drops them. At Python's 700, looking for cycles among them
# takes a fifth of its time.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000

_log = logging.getLogger(__name__)


class PipelineError(Exception):
    """The pipeline stopped by itself."""


def run_directly(
    build: Callable[[beam.Pipeline], None],
    options: PipelineOptions,
    stop: threading.Event,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Runs until `stop` is set, then drains. One pipeline at a time in a process."""
    if executor._ExecutorServiceParallelExecutor.NUM_WORKERS != 1:
        raise PipelineError(
            "this version of Beam's local runner has several worker threads, "
            "and goodstream's changes to it are safe with one only"
        )
    # Plain DirectRunner might choose Prism, and download it.
    pipeline = beam.Pipeline(direct_runner.BundleBasedDirectRunner(), options)
    build(pipeline)
    reader = _ReadEvaluator.reader = _Reader()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with _mended_runner(), reader.leases:
        _supervise(pipeline.run(), reader, stop, on_ready)


@contextmanager
def _mended_runner() -> Iterator[None]:
    evaluators = {
        direct_runner._DirectReadFromPubSub: _ReadEvaluator,
        beam.ParDo: functools.partial(
            transform_evaluator._ParDoEvaluator, perform_dofn_pickle_test=False
        ),
    }
    registry = transform_evaluator.TransformEvaluatorRegistry
    specs = functools.lru_cache(userstate.get_dofn_specs)
    with (
        mock.patch.dict(registry._test_evaluators_overrides, evaluators),
        mock.patch.object(registry, "should_execute_serially", _never),
        mock.patch.object(userstate, "get_dofn_specs", specs),
        mock.patch.object(transform_evaluator, "get_dofn_specs", specs),
        mock.patch.object(watermark_manager, "_TransformWatermarks", _Watermarks),
    ):
        yield


class _Watermarks(watermark_manager._TransformWatermarks):
    """Looks for a transform's due timers only after its watermark has moved or it has run."""

    _none_due_at: Timestamp | None = None

    def update_timers(self, completed_timers: Any) -> None:
        """Called after each of its bundles."""
        self._none_due_at = None
        super().update_timers(completed_timers)  # type: ignore[no-untyped-call]

    def extract_transform_timers(self) -> tuple[list[Any], bool]:
        if self._none_due_at is self._input_watermark:
            return [], False
        fired, waits_for_the_clock = super().extract_transform_timers()
        self._none_due_at = None if fired or waits_for_the_clock else self._input_watermark
        return fired, waits_for_the_clock


def _never(*_: object) -> bool:
    return False


def _supervise(
    result: Any, reader: "_Reader", stop: threading.Event, on_ready: Callable[[], None]
) -> None:
    errors: list[Exception] = []
    ended = threading.Event()

    def wait() -> None:
        try:
            # The runner's own wait goes on to join a thread that idles for five seconds.
            if error := result._executor._executor.visible_updates.take().exception:
                errors.append(error)
        finally:
            ended.set()

    threading.Thread(target=wait, name="pipeline-end", daemon=True).start()
    on_ready()
    while not (stop.is_set() or ended.wait(0.1)):
        pass
    reader.drain_at = Timestamp.now()
    keys = sum(map(len, result._evaluation_context._transform_keyed_states.values()))
    if not ended.wait(_DRAIN_SECONDS + keys * _DRAIN_SECONDS_A_KEY):
        _log.warning("stopping before every job was saved; the next start reads the rest again")
    elif not errors:
        UNSAVED.flush(math.inf)
    result._executor._executor.executor_service.shutdown()
    result._state = "CANCELLED"
    if errors:
        raise PipelineError(str(errors[0])) from errors[0]


class _Reader:
    """What lasts from one Pull to the next."""

    def __init__(self) -> None:
        self.watermark = MIN_TIMESTAMP
        self.drain_at = MAX_TIMESTAMP
        self.pruned_at = time.monotonic()
        self._next_pull_at = 0.0
        self._failing = False
        self._client = connect(SubscriberClient)
        self.leases = Leases(self._client)

    def pull(self, subscription: str) -> list[Any]:
        """Timed payloads. The watermark moves to the newest of them, or if none to the clock."""
        time.sleep(max(self._next_pull_at - time.monotonic(), 0))
        self._next_pull_at = time.monotonic() + _PULL_EVERY_SECONDS
        asked_at = Timestamp.now()
        try:
            received = self._received(subscription)
        except TRANSIENT as error:
            if not self._failing:
                _log.warning("cannot pull from %s: %s; trying again", subscription, error.message)
            self._failing = True
            time.sleep(_PULL_RETRY_SECONDS)
            return []
        was_failing, self._failing = self._failing, False
        if was_failing and not received:
            # Pub/Sub may have come back only after that Pull.
            return []
        self.leases.add(subscription, received)
        values = [
            GlobalWindows.windowed_value(
                each.message.data, Timestamp(micros=each.message.publish_time.ToMicroseconds())
            )
            for each in received
        ]
        # The service's clock may be ahead, and a watermark past ours would pass for a drain.
        reached = min(max((value.timestamp for value in values), default=asked_at), Timestamp.now())
        if values and float(asked_at - reached) > _PULL_EVERY_SECONDS:
            self._next_pull_at = 0.0  # A backlog.
        self.watermark = MAX_TIMESTAMP if reached >= self.drain_at else max(self.watermark, reached)
        return values

    def _received(self, subscription: str) -> Any:
        try:
            response = self._client.pull(
                subscription=subscription, max_messages=_MESSAGES_PER_PULL, **ONE_TRY
            )
        except exceptions.DeadlineExceeded:
            # An idle Pub/Sub holds a Pull as one that hangs does, but it answers other calls.
            with suppress(exceptions.PermissionDenied, exceptions.MethodNotImplemented):
                self._client.get_subscription(subscription=subscription, **ONE_TRY)
            return []
        return type(response).pb(response).received_messages


class _ReadEvaluator(transform_evaluator._PubSubReadEvaluator):
    reader: ClassVar[_Reader]

    def finish_bundle(self) -> TransformResult:
        values = self.reader.pull(self._sub_name)
        context = self._evaluation_context
        (output,) = self._outputs
        bundle = context.create_bundle(output)
        for value in values:
            bundle.output(value)
        self._execution_context.watermarks.remove_pending(self._input_committed_bundle)
        self._prune_keys()
        more = self.reader.watermark < MAX_TIMESTAMP
        again = [context.create_bundle(self._input_committed_bundle.pcollection)] if more else []
        return TransformResult(
            self, [bundle] if values else [], again, None, {None: self.reader.watermark}
        )

    def _prune_keys(self) -> None:
        """The runner keeps every key that it has seen, and scans them all between bundles."""
        if time.monotonic() - self.reader.pruned_at < _PRUNE_EVERY_SECONDS:
            return
        self.reader.pruned_at = time.monotonic()
        for states in self._evaluation_context._transform_keyed_states.values():
            for key, each in list(states.items()):
                cells = (cell for window in each.state.values() for cell in window.values())
                if not (each.global_state or any(each.timers.values()) or any(cells)):
                    del states[key]
