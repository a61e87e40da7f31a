"""Short ways to feed a ledger."""

import json

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION
from goodstream.transport.entries import event_from_entry

Event = EventBatch.Event
OPTIONS = AccountOptions()


def event(seconds, kind, **fields):
    return Event(time_micros=round(seconds * 1e6), kind=Event.Kind.Value(kind), **fields)


def steps(start, first, count, seconds=1.0):
    return [event(start + n * seconds, "STEP_START", step=first + n) for n in range(count)]


def span(kind, start, end, **fields):
    return [event(start, f"{kind}_START", **fields), event(end, f"{kind}_END", **fields)]


def checkpoint(kind, start, seconds, **fields):
    details = EventBatch.Checkpoint(blocking_micros=round(seconds * 1e6), **fields)
    return event(start, f"CHECKPOINT_{kind}", checkpoint=details)


def settings(seconds, **fields):
    return event(seconds, "SETTINGS", settings=EventBatch.JobSettings(**fields))


def events_of(job):
    return [event_from_entry(entry) for entry in job.entries]


def batch(events, job="job", **fields):
    return EventBatch(version=EVENTS_VERSION, job=job, events=events, **fields)


def replayed(events, as_of, options=OPTIONS):
    """The snapshot of a ledger that gets everything at once."""
    ledger = Ledger("job", options)
    ledger.add(batch(events))
    return ledger.tick(as_of)


def streamed(deliveries, as_of, tick_seconds=300):
    """The snapshot of a ledger that gets `(seconds, event)` in turn, and is stored at each tick."""
    waiting = sorted(deliveries, key=lambda delivery: delivery[0], reverse=True)
    now, stored = waiting[-1][0], None
    while True:
        now = min(now + tick_seconds, as_of)
        arrived = []
        while waiting and (waiting[-1][0] <= now or now == as_of):
            arrived.append(waiting.pop()[1])
        ledger = Ledger("job", OPTIONS, stored)
        ledger.add(batch(arrived))
        snapshot = ledger.tick(now)
        if now == as_of:
            return snapshot
        stored = ledger.dump()


def on_time(events):
    return [((e.time_micros + e.checkpoint.blocking_micros) / 1e6, e) for e in events]


def write_log(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path
