"""Arithmetic on stretches of time. A list of them is sorted, and none overlaps another."""

from bisect import bisect_left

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
