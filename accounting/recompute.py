"""A job's figures from all of its events. Whatever does not follow a live stream comes here."""

from collections.abc import Callable, Iterable, Iterator

from goodstream.accounting.events.compact import kind_of
from goodstream.accounting.events.gathered import JobEvents, Part
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.windows.intervals import Interval, intervals_of
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import JobSnapshot

# A ledger takes some 300 bytes for each event of one tick.
_EVENTS_A_TICK = 20_000


def recompute(
    job: str,
    events: Iterable[JobEvents],
    until: float | None,
    options: AccountOptions,
    on_counted: Callable[[int], None] = lambda count: None,
    resumed: Ledger | None = None,
) -> tuple[Ledger, JobSnapshot | None]:
    """The ledger that a live pipeline would have, and its snapshot if the job had begun by then.

    Args:
        events: in any number of stretches, oldest first, so that one at a time is in memory.
        until: later events are left out. None stands for the time of the last event.
        resumed: a ledger to go on with. Events up to its last tick are left out.
    """
    ledger, last_ms, uncounted = resumed or Ledger(job, options), 0, 0
    since_ms = round(resumed.as_of * 1000) + 1 if resumed else 0
    has_ticked = False
    for stretch in events:
        if has_ticked:
            # A message keeps the memory of all that it has ever held.
            ledger, has_ticked = Ledger(job, options, ledger.dump()), False
        last_ms = max(last_ms, stretch.last_logged_ms)
        until_ms = stretch.newest_ms if until is None else round(until * 1000)
        last_step_ms = stretch.last_step_ms(until_ms)
        for part in stretch.parts(_EVENTS_A_TICK, min(until_ms, stretch.newest_ms), (), since_ms):
            add_part(ledger, part)
            on_counted(part.size)
            uncounted += part.size
            if uncounted >= _EVENTS_A_TICK // 2:
                ledger.tick(part.until_ms / 1000, last_step_ms)
                uncounted, has_ticked = 0, True
    return ledger, ledger.tick(last_ms / 1000 if until is None else until)


def intervals(job: str, events: JobEvents, until: float) -> Iterator[Interval]:
    """All of the job's time up to then. It takes no whole tick, so no row is coarsened."""
    ledger, until_ms = Ledger(job, AccountOptions()), round(until * 1000)
    last_step_ms = events.last_step_ms(until_ms)
    for part in events.parts(_EVENTS_A_TICK, min(until_ms, events.newest_ms), (), 0):
        add_part(ledger, part)
        ledger.classify_until(part.until_ms / 1000, last_step_ms)
    ledger.classify_until(until)
    if runs := ledger.history.runs():
        yield from intervals_of(runs, ledger.history.judged_rows(runs, ()), ledger.history.rules())


def add_part(ledger: Ledger, part: Part) -> None:
    ledger.add(EventBatch(events=part.others))
    for kind, times_ms, steps, writer in part.series:
        ledger.add_series(kind_of(kind), times_ms, steps, writer)
