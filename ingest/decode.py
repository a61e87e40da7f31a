"""Turns a Pub/Sub message into a batch that the ledgers can trust, or says why it cannot."""

from dataclasses import dataclass

import orjson
from google.protobuf.message import DecodeError

from goodstream.accounting.allocations.store import until_of
from goodstream.accounting.thresholds import MAX_SKEW_MS
from goodstream.ci.shard import check_shard
from goodstream.common.formatting import format_duration
from goodstream.common.validate import check_allocation, check_event, check_job_name, check_version
from goodstream.ingest.log_entries import read_log_entry
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import (
    EVENTS_VERSION,
    MAX_EVENT_AGE_SECONDS,
    MAX_MESSAGE_BYTES,
    MAX_RUN_AHEAD_SECONDS,
)

# How far an event's time may lie after its publish time.
MAX_AHEAD_SECONDS = 3_600


@dataclass(frozen=True)
class Decoded:
    """Both are set when only some events are good, and neither for someone else's log entry."""

    batch: EventBatch | None = None
    problem: str | None = None


def decode(data: bytes, published_seconds: float) -> Decoded:
    """Reads an `EventBatch`, or the JSON that a log sink publishes. Never raises."""
    try:
        batch = _parse(data)
        if batch is None:
            return Decoded()
        check_version(batch)
        batch.DiscardUnknownFields()
        batch.published_micros = round(published_seconds * 1e6)
        if batch.allocations:
            return _keep_good_allocations(batch)
        if batch.HasField("ci_shard"):
            if batch.job or batch.events:
                raise ValueError("the batch holds both a CI shard and a job's events")
            check_shard(batch.ci_shard)
            ahead_seconds = batch.ci_shard.run_micros / 1e6 - published_seconds
            if ahead_seconds > MAX_RUN_AHEAD_SECONDS:
                ahead = format_duration(ahead_seconds)
                raise ValueError(f"the run is dated {ahead} after its publish time")
            return Decoded(batch)
        batch.job = check_job_name(batch.job)
    except ValueError as error:
        return Decoded(problem=str(error))
    send_problem = _drop_bad_send_time(batch)
    decoded = _keep_good_events(batch)
    problem = decoded.problem or send_problem
    if decoded.batch and not send_problem:
        _infer_send_time(decoded.batch)
    return Decoded(decoded.batch, problem and f"job {batch.job!r:.100}: {problem}")


def _parse(data: bytes) -> EventBatch | None:
    if not data:
        raise ValueError("the message is empty")
    if len(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"the message has {len(data)} bytes; the limit is {MAX_MESSAGE_BYTES}")
    # No serialized batch starts with this byte, which would open a group.
    if data.startswith(b"{"):
        try:
            found = read_log_entry(orjson.loads(data))
        except orjson.JSONDecodeError as error:
            raise ValueError(f"the message is not valid JSON: {error}") from None
        return found and EventBatch(version=EVENTS_VERSION, job=found[0], events=[found[1]])
    try:
        return EventBatch.FromString(data)
    except DecodeError:
        raise ValueError("the message is neither an EventBatch nor a JSON log entry") from None


def _drop_bad_send_time(batch: EventBatch) -> str | None:
    """The newest send time measures a job's clock, so an absurd one would warn for ever."""
    ahead_seconds = (batch.sent_micros - batch.published_micros) / 1e6
    if not batch.sent_micros or -MAX_EVENT_AGE_SECONDS <= ahead_seconds <= MAX_AHEAD_SECONDS:
        return None
    problem = f"the send time {batch.sent_micros} is far from the publish time; the events count"
    batch.sent_micros = 0
    return problem


def _infer_send_time(batch: EventBatch) -> None:
    """A log entry has no send time, but it was not sent before it happened."""
    if not batch.sent_micros and batch.events:
        newest_micros = batch.events[-1].time_micros
        if newest_micros - batch.published_micros > MAX_SKEW_MS * 1_000:
            batch.sent_micros = newest_micros


def _keep_good_events(batch: EventBatch) -> Decoded:
    good, problem = [], None
    for event in batch.events:
        try:
            check_event(event)
            _check_timely((event.time_micros - batch.published_micros) / 1e6)
        except ValueError as error:
            problem = problem or str(error)
        else:
            good.append(event)
    if problem is None:
        return Decoded(batch)
    problem = f"{len(batch.events) - len(good)} of {len(batch.events)} events are bad: {problem}"
    if not good:
        return Decoded(problem=problem)
    kept = EventBatch(
        version=batch.version,
        job=batch.job,
        start_id=batch.start_id,
        sent_micros=batch.sent_micros,
        published_micros=batch.published_micros,
        events=good,
    )
    return Decoded(kept, problem)


def _keep_good_allocations(batch: EventBatch) -> Decoded:
    """They may be of any age."""
    if batch.job or batch.events or batch.HasField("ci_shard"):
        raise ValueError("the batch holds other things beside a scheduler's allocations")
    kept, problem = EventBatch(version=batch.version, published_micros=batch.published_micros), None
    for each in batch.allocations:
        try:
            check_allocation(each)
            _check_timely(max(until_of(each) - batch.published_micros / 1e6, 0))
        except ValueError as error:
            problem = problem or f"the scheduler's job {each.id!r:.100}: {error}"
        else:
            kept.allocations.append(each)
    return Decoded(kept if kept.allocations else None, problem)


def _check_timely(ahead_seconds: float) -> None:
    if not -MAX_EVENT_AGE_SECONDS <= ahead_seconds <= MAX_AHEAD_SECONDS:
        dated = f"an event is dated {format_duration(abs(ahead_seconds))}"
        if ahead_seconds > 0:
            raise ValueError(f"{dated} after its publish time, so the trainer's clock is ahead")
        raise ValueError(f"{dated} before its publish time")
