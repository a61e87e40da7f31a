"""Short ways to feed a ledger."""

import json

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION
from goodstream.storage.entries import event_from_entry
from goodstream.storage.event_file import format_line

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


def compilation(start, seconds, name=""):
    return event(start, "COMPILATION", duration_micros=round(seconds * 1e6), name=name)


def written_by(start_id, events):
    for each in events:
        each.start_id = start_id
        if each.kind == Event.JOB_START:
            each.process.host, each.process.pid = f"host-{start_id}", 7
    return events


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
    return streamed_ledger(deliveries, as_of, tick_seconds).tick(as_of)


def streamed_ledger(deliveries, as_of, tick_seconds):
    """That ledger, before its last tick."""
    waiting = sorted(deliveries, key=lambda delivery: delivery[0], reverse=True)
    now, stored = waiting[-1][0], None
    while True:
        now = min(now + tick_seconds, as_of)
        arrived = []
        while waiting and (waiting[-1][0] <= now or now == as_of):
            arrived.append(waiting.pop()[1])
        ledger = Ledger("job", OPTIONS, stored)
        ledger.add(batch(arrived))
        if now == as_of:
            return ledger
        ledger.tick(now)
        stored = ledger.dump()


def on_time(events):
    def sent_micros(event):
        return event.time_micros + (event.checkpoint.blocking_micros or event.duration_micros)

    return [(sent_micros(event) / 1e6, event) for event in events]


def write_log(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def write_events(path, events, job="job"):
    path.write_bytes(format_line(job, batch(events, job).SerializeToString()))
    return path


def seconds_by_cause(events, as_of, window=None):
    snapshot = replayed(events, as_of)
    figures = snapshot.windows[window] if window else snapshot.cumulative
    return {"productive": figures.productive_seconds, **figures.badput_seconds}


def warnings(snapshot):
    return [warning.kind for warning in snapshot.warnings]


def heartbeats(start, end):
    return [event(seconds, "HEARTBEAT") for seconds in range(start, end + 1, 30)]
