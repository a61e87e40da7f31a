"""Which events a full queue gives up, so that the figures change least."""

import itertools
from collections import defaultdict

from goodstream.common.causes import START_BY_END
from goodstream.trainers.events import Event, Kind

# Kind, time in microseconds, and the whole event or just its step. Tuples keep the cost of
# building messages off the training thread.
Entry = tuple[Kind, int, Event | int]

# The accounting finds compilation in an attempt's first 25 intervals and the typical step in
# its last 20, so this many steps stay whole at both ends.
_EDGE_STEPS = 26
_ATTEMPT_EDGES = {
    Event.JOB_START,
    Event.JOB_END,
    Event.ELASTIC_WAIT_START,
    Event.ELASTIC_REINIT_START,
}
_PERIODIC = (Event.STEP_START, Event.STEP_DONE, Event.STEP_DISPATCHED, Event.HEARTBEAT)
_KEPT_TO_THE_LAST = {
    Event.JOB_START,
    Event.JOB_END,
    Event.PREEMPTION,
    Event.FAILURE,
    Event.SETTINGS,
}
_SPAN_KINDS = {*START_BY_END, *START_BY_END.values()}


def shed(entries: list[Entry], most: int) -> list[Entry]:
    """At most that many of them."""
    return _without_oldest(_thinned(entries, most), most)


def _thinned(entries: list[Entry], most: int) -> list[Entry]:
    """Coarsens steps, heartbeats and data loads to one resolution in time.

    Thinning by time keeps both ends of a stall, and every long load, and does not thin the
    beginning of an outage again and again.
    """
    periodic: dict[Kind, list[int]] = {kind: [] for kind in _PERIODIC}
    for index, entry in enumerate(entries):
        if entry[0] in periodic:
            periodic[entry[0]].append(index)
    # These and the loads then keep three quarters of `most` between them, at most.
    kinds = 1 + max(sum(map(bool, periodic.values())), 2)
    resolution_micros = 8 * kinds * abs(entries[-1][1] - entries[0][1]) // (3 * most) + 1

    gone: set[int] = set()
    for indices in periodic.values():
        kept_micros = entries[indices[0]][1] if indices else 0
        for index, following in itertools.pairwise(indices[1:]):
            if abs(entries[following][1] - kept_micros) <= resolution_micros:
                gone.add(index)
            else:
                kept_micros = entries[index][1]
    for start, end in _closed_spans(entries).items():
        short = entries[end][1] - entries[start][1] < resolution_micros
        if short and entries[start][0] == Event.DATA_LOADING_START:
            gone.update((start, end))
    gone.update(
        index
        for index, (kind, _, wait) in enumerate(entries)
        if kind == Event.DATA_WAIT
        and isinstance(wait, Event)
        and wait.duration_micros < resolution_micros
    )
    gone -= _edge_steps(entries)
    return [entry for index, entry in enumerate(entries) if index not in gone]


def _edge_steps(entries: list[Entry]) -> set[int]:
    """The first and last steps of each attempt. A step number that falls begins one too."""
    attempts: list[list[int]] = [[]]
    results: list[list[int]] = [[]]
    last_step = -1
    for index, (kind, _, step) in enumerate(entries):
        if kind in _ATTEMPT_EDGES:
            attempts.append([])
            results.append([])
        elif kind == Event.STEP_DONE:
            results[-1].append(index)
        elif kind == Event.STEP_START and isinstance(step, int):
            if step < last_step:
                attempts.append([])
            attempts[-1].append(index)
            last_step = step
    return {
        index
        for steps in attempts + results
        for index in steps[:_EDGE_STEPS] + steps[-_EDGE_STEPS:]
    }


def _without_oldest(entries: list[Entry], most: int) -> list[Entry]:
    """The last resort, when thinning is not enough: a job's starts and ends go last."""
    if len(entries) <= most:
        return entries
    end_by_start = _closed_spans(entries)
    gone: set[int] = set()
    for index, (kind, _, _) in enumerate(entries):
        if len(entries) - len(gone) <= most:
            break
        if index in end_by_start:
            gone.update((index, end_by_start[index]))
        elif kind not in _KEPT_TO_THE_LAST and kind not in _SPAN_KINDS:
            gone.add(index)
    return [entry for index, entry in enumerate(entries) if index not in gone][-most:]


def _closed_spans(entries: list[Entry]) -> dict[int, int]:
    """The index of each span's end by that of its start.

    Spans are shed whole, since a start without its end reads as a span that is still going on.
    """
    open_starts: defaultdict[tuple[Kind, str], list[int]] = defaultdict(list)
    end_by_start = {}
    for index, (kind, _, detail) in enumerate(entries):
        if kind in _SPAN_KINDS:
            name = "" if isinstance(detail, int) else detail.name
            starts = open_starts[START_BY_END.get(kind, kind), name]
            if kind not in START_BY_END:
                starts.append(index)
            elif starts:
                end_by_start[starts.pop()] = index
    return end_by_start
