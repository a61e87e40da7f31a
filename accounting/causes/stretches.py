"""Arithmetic on stretches of time. A list of them is sorted, and none overlaps another.

Data loads are far more, and are kept as edges: sorted times that switch loading on and off in turn.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate, cycle, pairwise, repeat
from operator import mul, sub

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
    # Ends less starts. After an odd number of edges a load is under way, and ends at the time.
    sums = [0, *accumulate(map(mul, edges, cycle((-1, 1))))]
    so_far = [
        sums[passed] + time_ms if passed % 2 else sums[passed]
        for passed, time_ms in zip(map(bisect_right, repeat(edges), times), times, strict=True)
    ]
    return list(map(sub, so_far[1:], so_far))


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
