"""Batching and retries for a sink, in Beam's state.

Retrying inside a bundle would stop the ticks, and with them the other sink. Here a sink that is
down costs one delivery for each back-off, and what waits for it is as safe as any other state.
"""

# Beam finds state and timers by their parameters' defaults.
# ruff: noqa: B008

import logging
import time
import zlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.coders import BytesCoder, ProtoCoder
from apache_beam.metrics.metric import Metrics
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain

from goodstream.pipeline.sinks.sink import Delivery, Sink
from goodstream.protos.stream_pb2 import OutboxProgress
from goodstream.protos.versions import STATE_VERSION, require_version

# Cloud Storage takes one write a second to an object, and a delivery writes each at most once.
_PAUSE_SECONDS = 1
_MAX_BACK_OFF_SECONDS = 32

_log = logging.getLogger(__name__)


class WriteThroughOutbox(beam.PTransform):  # type: ignore[type-arg]
    def __init__(self, sink: Sink, shards: int, at_drain: Sink | None = None) -> None:
        """`at_drain` takes the place of a sink that would hold items back."""
        super().__init__()
        self._sink, self._at_drain = sink, at_drain or sink
        self._shards = shards

    def expand(self, elements: Any) -> Any:
        return (
            elements
            | "Shard" >> beam.ParDo(_ShardFn(self._sink, self._shards))
            | "Deliver" >> beam.ParDo(_OutboxFn(self._sink, self._at_drain))
        )


class _ShardFn(beam.DoFn):
    def __init__(self, sink: Sink, shards: int) -> None:
        self._sink = sink
        self._shards = shards

    def process(self, element: Any) -> Iterator[tuple[str, bytes]]:
        if packed := self._sink.pack(element):
            key, item = packed
            yield str(zlib.crc32(key.encode()) % self._shards), item


class _OutboxFn(beam.DoFn):
    ITEMS = userstate.BagStateSpec("items", BytesCoder())
    MEMORY = userstate.ReadModifyWriteStateSpec("memory", BytesCoder())
    PROGRESS = userstate.ReadModifyWriteStateSpec("progress", ProtoCoder(OutboxProgress))
    # The timer's name is part of the graph's layout.
    DELIVERY = userstate.TimerSpec("attempt", TimeDomain.REAL_TIME)
    # Fires at a drain, where the local runner drops processing-time timers.
    END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, sink: Sink, at_drain: Sink) -> None:
        self._sink, self._at_drain = sink, at_drain

    def process(
        self,
        element: tuple[str, bytes],
        window: Any = beam.DoFn.WindowParam,
        items: Any = beam.DoFn.StateParam(ITEMS),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
        timer: Any = beam.DoFn.TimerParam(DELIVERY),
        end_timer: Any = beam.DoFn.TimerParam(END),
    ) -> None:
        items.add(element[1])
        progress = progress_cell.read() or OutboxProgress(version=STATE_VERSION)
        if not progress.timer_set:
            progress.timer_set = True
            progress_cell.write(progress)
            timer.set(max(time.time(), progress.not_before_seconds))
            end_timer.set(window.max_timestamp())

    @userstate.on_timer(DELIVERY)
    def on_delivery(
        self,
        items: Any = beam.DoFn.StateParam(ITEMS),
        memory: Any = beam.DoFn.StateParam(MEMORY),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
        timer: Any = beam.DoFn.TimerParam(DELIVERY),
    ) -> None:
        # Dataflow can fire a timer whose state is gone: apache/beam#32727.
        progress = progress_cell.read()
        if progress is None or not progress.timer_set:
            return
        # A timer can fire twice, or by a clock that is ahead of this one.
        if time.time() >= progress.not_before_seconds:
            progress.timer_set = bool(_deliver(self._sink, items, memory, progress).left)
            progress_cell.write(progress)
        if progress.timer_set:
            timer.set(progress.not_before_seconds)

    @userstate.on_timer(END)
    def on_end(
        self,
        items: Any = beam.DoFn.StateParam(ITEMS),
        memory: Any = beam.DoFn.StateParam(MEMORY),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
    ) -> None:
        progress = progress_cell.read()
        if progress is None:
            return
        while progress.timer_set:
            time.sleep(min(max(progress.not_before_seconds - time.time(), 0), _PAUSE_SECONDS))
            delivery = _deliver(self._at_drain, items, memory, progress)
            if delivery.failure and self._sink.lasting:
                raise RuntimeError(delivery.failure)
            progress.timer_set = bool(delivery.left) and not delivery.failure
        progress_cell.write(progress)


def _deliver(sink: Sink, items: Any, memory: Any, progress: OutboxProgress) -> Delivery:
    require_version(f"the outbox of {sink.name}", progress.version, STATE_VERSION)
    delivery = sink.deliver(list(items.read()), memory.read() or b"", progress.failures)
    items.clear()
    for item in delivery.left:
        items.add(item)
    if delivery.memory:
        memory.write(delivery.memory)
    # While some writes succeed, the fault is not an outage, and the rest should not wait.
    earlier_failures = progress.failures if delivery.failure and not delivery.written else 0
    pause_seconds = min(_PAUSE_SECONDS * 2**earlier_failures, _MAX_BACK_OFF_SECONDS)
    progress.failures = earlier_failures + bool(delivery.failure)
    progress.not_before_seconds = time.time() + max(pause_seconds, delivery.pause_seconds)
    if delivery.failure:
        _log.warning("%s; trying again in %d s", delivery.failure, pause_seconds)
    Metrics.counter("goodstream", f"{sink.name}_written").inc(delivery.written)
    Metrics.counter("goodstream", f"{sink.name}_dropped").inc(delivery.dropped)
    return delivery
