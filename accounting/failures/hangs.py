"""Which rank an attempt hangs in, from where its ranks say that they are.

A rank that waits for the others says so, and is no candidate. Not every wait can be told, so where
many ranks are in one place and a single rank is in another, it is that one.
"""

from collections import defaultdict
from typing import NamedTuple

from goodstream.protos.ledger_pb2 import FailureReport

# So many places keep their lowest ranks, however many ranks report.
_MAX_PLACES = 32
_RANKS_A_PLACE = 4


class Hang(NamedTuple):
    report: FailureReport
    # False if that rank only waits, or if nothing sets it apart from the others.
    is_to_blame: bool
    # The newest heartbeat of any process that has reported.
    alive_ms: int
    # The reports that are needed to choose again: as more come, and when no more will.
    candidates: list[FailureReport]
    essentials: list[FailureReport]


def hang_of(reports: list[FailureReport]) -> Hang:
    """`reports` are those after an attempt's last step, by time. Each rank's newest counts."""
    newest = sorted({_rank(each): each for each in reports}.values(), key=_rank)
    waiting = [each for each in newest if each.failure.is_consequence]
    by_place = defaultdict(list)
    for report in newest:
        if not report.failure.is_consequence:
            by_place[report.failure.evidence].append(report)
    places = [by_place[place][:_RANKS_A_PLACE] for place in sorted(by_place)[:_MAX_PLACES]]
    places.sort(key=lambda ranks: (len(ranks) > 1, _rank(ranks[0])))
    leading = [*(each for ranks in places[:2] for each in ranks[:2]), *waiting[:1]]
    is_alone = sum(len(ranks) == 1 for ranks in places) == 1
    is_to_blame = bool(places) and (is_alone or bool(waiting))
    # Only the first rank's host sends heartbeats.
    longest_lived = max(newest, key=lambda each: each.alive_ms)
    essentials = _each_once([*leading, longest_lived])
    others = [each for ranks in (*places, waiting[:_RANKS_A_PLACE]) for each in ranks]
    candidates = _each_once(essentials + others)
    return Hang(leading[0], is_to_blame, longest_lived.alive_ms, candidates, essentials)


def _rank(report: FailureReport) -> int:
    """A process that has none is its job's only one, or its first."""
    return report.failure.rank


def _each_once(reports: list[FailureReport]) -> list[FailureReport]:
    return list({id(each): each for each in reports}.values())
