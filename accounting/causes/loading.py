"""When data was being loaded. Edges are sorted times that switch loading on and off in turn."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, cycle, pairwise, repeat
from operator import mul, sub

from goodstream.accounting.causes.stretches import Stretch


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
