"""Arithmetic on stretches of time. A list of them is sorted, and none overlaps another.

Data loads are far more, and are kept as edges: sorted times that switch loading on and off in turn.
"""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from goodstream.accounting.rows import NEVER_MS

# `(start_ms, end_ms)`
Stretch = tuple[int, int]


def length_of(stretches: list[Stretch]) -> int:
    return sum(end_ms - start_ms for start_ms, end_ms in stretches)


def take(stretches: list[Stretch], length_ms: int) -> tuple[list[Stretch], list[Stretch]]:
    """The first `length_ms` of the stretches, and the rest."""
    taken, rest = [], []
    for start_ms, end_ms in stretches:
        middle_ms = min(start_ms + length_ms, end_ms)
        length_ms -= middle_ms - start_ms
        if start_ms < middle_ms:
            taken.append((start_ms, middle_ms))
        if middle_ms < end_ms:
            rest.append((middle_ms, end_ms))
    return taken, rest


def first_in_each_cell(times: list[int], cell_ms: int) -> list[int]:
    """The indices at which sorted times enter a new multiple of `cell_ms`."""
    found: list[int] = []
    index = 0
    while times:
        index = bisect_left(times, (times[index] // cell_ms + 1) * cell_ms, index)
        if index == len(times):
            break
        found.append(index)
    return found


def loading_between(edges: list[int], times: list[int]) -> list[int]:
    """For each of the sorted times but the last, how long loading is on until the next."""
    first, last = bisect_right(edges, times[0]), bisect_right(edges, times[-1])
    # Keeping an even number out keeps the starts at even places.
    edges = edges[first - first % 2 : last]
    if not edges:
        return [0] * (len(times) - 1)
    coming = iter([max(edges[0], times[0]), *edges[1:], NEVER_MS, NEVER_MS, NEVER_MS])
    start_ms, end_ms, lengths_ms = next(coming), next(coming), []
    for time_ms in times[1:]:
        length_ms = 0
        while end_ms <= time_ms:
            length_ms += end_ms - start_ms
            start_ms, end_ms = next(coming), next(coming)
        if start_ms < time_ms:
            length_ms, start_ms = length_ms + time_ms - start_ms, time_ms
        lengths_ms.append(length_ms)
    return lengths_ms


def split_by_loading(
    edges: list[int], stretches: list[Stretch]
) -> tuple[list[Stretch], list[Stretch]]:
    """The parts of the stretches in which data was being loaded, and the others."""
    loading: list[Stretch] = []
    others: list[Stretch] = []
    for start_ms, end_ms in stretches:
        first, last = bisect_right(edges, start_ms), bisect_left(edges, end_ms)
        for passed, part in enumerate(pairwise([start_ms, *edges[first:last], end_ms]), first):
            (loading if passed % 2 else others).append(part)
    return loading, others
