"""Deals tests to shards. Each shard does this alone, so the result depends on no order."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import inf
from operator import attrgetter
from statistics import median
from typing import NamedTuple, TypeVar

# A shard may be this much over its fair share to keep a module whole.
_SLACK = 1.03
# Tests stay together unless that makes the slowest shard this much slower.
MOST_SLOWDOWN = 1.1

_Item = TypeVar("_Item")


class Ties(NamedTuple):
    """What holds a test to others, beyond its class and its module."""

    # Tests with the same word here cannot run apart.
    chain: str = ""
    # The costly fixtures that it shares with tests of some other modules.
    fixtures: str = ""
    line: int = 0


@dataclass(order=True)
class PlannedShard:
    # Whole numbers, so that a sum is the same in any order and on any machine.
    millis: int
    number: int
    node_ids: list[str] = field(default_factory=list)


@dataclass(eq=False)
class _Piece:
    """Tests that are best run together. Only a piece with parts can be cut."""

    millis: int
    # Of its longest piece that cannot be cut.
    longest_millis: int
    node_ids: Sequence[str] = ()
    parts: deque["_Piece"] = field(default_factory=deque)

    @classmethod
    def of(cls, parts: Sequence["_Piece"]) -> "_Piece":
        if len(parts) == 1:
            return parts[0]
        longest = max(part.longest_millis for part in parts)
        return cls(sum(part.millis for part in parts), longest, parts=deque(parts))

    def tests(self) -> list[str]:
        return [*self.node_ids, *(test for part in self.parts for test in part.tests())]


def split(
    node_ids: Iterable[str],
    seconds: Mapping[str, float],
    shards: int,
    cut_classes: bool = False,
    ties: Mapping[str, Ties] | None = None,
) -> list[PlannedShard]:
    """`seconds` and `ties` are by node ID, and may lack any test."""
    tied = defaultdict(Ties, ties or {})
    tests = sorted(set(node_ids), key=lambda test: (module_path(test), tied[test].line, test))
    millis = _estimate_millis(_grouped(tests, _outermost_class), seconds)
    fair_share = sum(millis.values()) / shards

    units = []
    for unit in _grouped(tests, lambda test: tied[test].chain or _outermost_class(test)):
        unit_millis = sum(millis[test] for test in unit)
        if cut_classes and unit_millis > fair_share and not tied[unit[0]].chain:
            units += [_Piece(millis[test], millis[test], [test]) for test in unit]
        else:
            units.append(_Piece(unit_millis, unit_millis, unit))

    longest = _longest(units, shards)
    own_shards = [PlannedShard(unit.millis, 0, unit.tests()) for unit in longest]
    units = [unit for unit in units if unit not in longest]
    shards -= len(longest)

    def together() -> list[_Piece]:
        pieces = []
        for group in _grouped(units, lambda unit: tied[unit.node_ids[0]].fixtures):
            modules = _grouped(group, lambda unit: module_path(unit.node_ids[0]))
            parts = [_Piece.of(module) for module in modules]
            pieces += [_Piece.of(parts)] if tied[group[0].node_ids[0]].fixtures else parts
        return pieces

    by_total, by_longest = attrgetter("millis"), attrgetter("longest_millis")
    plan = _deal(units, shards, by_total, most_cuts=0)
    most_millis = MOST_SLOWDOWN * max(own_shards + plan).millis
    # The first way cuts no more than consecutive shards would. The last cuts the most, but does
    # not leave a long class until the shards are full.
    for size, most_cuts in (by_total, shards - 1), (by_total, inf), (by_longest, inf):
        closer_plan = _deal(together(), shards, size, most_cuts)
        if max(closer_plan).millis <= most_millis:
            plan = closer_plan
            break
    return [replace(shard, number=number) for number, shard in enumerate(own_shards + plan, 1)]


def slowest_class(plan: Sequence[PlannedShard]) -> str | None:
    """The node ID of the class that has the slowest shard to itself, if one has."""
    tests = max(plan).node_ids
    classes = {_outermost_class(test) for test in tests}
    return "::".join(classes.pop()) if len(classes) == 1 and len(tests) > 1 else None


def module_path(node_id: str) -> str:
    return node_id.partition("::")[0]


def parse_node_id(node_id: str) -> tuple[str, list[str]]:
    """The file, and the names of the classes and the test. Parameters may contain `::`."""
    path, _, rest = node_id.partition("::")
    plain, bracket, parameters = rest.partition("[")
    *classes, test = plain.split("::")
    return path, [*classes, test + bracket + parameters]


def _longest(units: list[_Piece], shards: int) -> list[_Piece]:
    """Those that take a shard each, being over a fair share of what the longer ones leave."""
    longest: list[_Piece] = []
    left_millis = sum(unit.millis for unit in units)
    for unit in heapq.nlargest(shards, units, key=attrgetter("millis")):
        if unit.millis * (shards - len(longest)) <= left_millis:
            break
        longest.append(unit)
        left_millis -= unit.millis
    return longest


def _deal(
    pieces: list[_Piece], shards: int, size: Callable[[_Piece], int], most_cuts: float
) -> list[PlannedShard]:
    """Gives each piece, largest first, to the shard with the least, cutting what would not fit."""
    fair_share = sum(piece.millis for piece in pieces) / shards
    turn = count()
    waiting = sorted((-size(piece), next(turn), piece) for piece in pieces)
    heap = [PlannedShard(0, number) for number in range(1, shards + 1)]
    while waiting:
        piece = heapq.heappop(waiting)[2]
        lightest = heapq.heappop(heap)
        taken = [piece]
        if piece.parts and most_cuts and lightest.millis + piece.millis > _SLACK * fair_share:
            most_cuts -= 1
            taken, rest = _cut(piece, lightest.millis, fair_share)
            for each in rest:
                heapq.heappush(waiting, (-size(each), next(turn), each))
        for each in taken:
            lightest.millis += each.millis
            lightest.node_ids += each.tests()
        heapq.heappush(heap, lightest)
    return sorted(heap, key=lambda shard: shard.number)


def _cut(piece: _Piece, millis: int, fair_share: float) -> tuple[list[_Piece], list[_Piece]]:
    """The parts that fill a shard which has `millis` so far, and what is left.

    They come off the piece's ends, so neighbours stay together.
    """
    parts, taken = piece.parts, []
    for end, take in (0, parts.popleft), (-1, parts.pop):
        while parts and millis < fair_share and millis + parts[end].millis <= _SLACK * fair_share:
            taken.append(take())
            millis += taken[-1].millis
    # If neither end fits, the first part goes its own way.
    alone = [] if taken else [parts.popleft()]
    piece.millis -= sum(part.millis for part in [*taken, *alone])
    return taken, [*alone, piece] if parts else alone


def _grouped(items: Iterable[_Item], key: Callable[[_Item], object]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _outermost_class(node_id: str) -> tuple[str, str]:
    path, names = parse_node_id(node_id)
    return path, names[0]


def _estimate_millis(classes: list[list[str]], seconds: Mapping[str, float]) -> dict[str, int]:
    """A test with no time is like the rest of its class, or else of the suite.

    By the median: many such tests are skipped ones, which a few long tests' mean would inflate.
    """
    known = [[seconds[test] for test in tests if test in seconds] for tests in classes]
    suite_median = median([time for times in known for time in times] or [1.0])
    millis = {}
    for tests, times in zip(classes, known, strict=True):
        guess = median(times) if times else suite_median
        # Never 0, or all instant tests would pile up on one shard and leave others empty.
        millis.update({test: max(round(seconds.get(test, guess) * 1000), 1) for test in tests})
    return millis
