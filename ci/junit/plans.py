"""The plans that shards carry, and whether they ran each test between them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from goodstream.protos.limits import MAX_SHARDS

SHARDS_NAMED = 8


class Plan(NamedTuple):
    """A shard's place in a split. Splits that deal the same tests alike have the same digest."""

    number: int
    shards: int
    digest: str

    def __str__(self) -> str:
        return f"shard {self.number}/{self.shards} of plan {self.digest}"

    @classmethod
    def parse(cls, text: str) -> "Plan":
        match = re.fullmatch(r"shard (\d{1,9})/(\d{1,9}) of plan (\w{1,64})", text, re.ASCII)
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
            raise ValueError(f"its plan {text!r:.60} is not one that goodstream writes")
        return cls(int(match[1]), int(match[2]), match[3])


def disagreement(plans: Iterable[Plan]) -> str | None:
    """Says so if shards of one split went by different plans."""
    unfinished = _unfinished(plans)
    for (_, numbers), (_, others) in combinations(unfinished.items(), 2):
        if numbers != others:
            firsts = (Plan(min(found), *split) for split, found in unfinished.items())
            named = ", ".join(map(str, sorted(firsts)[:SHARDS_NAMED]))
            return (
                f"its shards disagree ({named}), so some tests ran twice and others nowhere; "
                "each shard needs the same durations file, options and test IDs"
            )
    return None


def absence(plans: Iterable[Plan]) -> str | None:
    """Says so if a plan has shards that left no report."""
    for (shards, _), found in _unfinished(plans).items():
        missing = [str(number) for number in range(1, shards + 1) if number not in found]
        named = ", ".join(missing[:SHARDS_NAMED]) + ", ..." * (len(missing) > SHARDS_NAMED)
        return f"there is no report of shard {named} of {shards}, so some tests ran nowhere"
    return None


def _unfinished(plans: Iterable[Plan]) -> dict[tuple[int, str], set[int]]:
    """A flavor may be several pytest commands, each with a plan of its own."""
    found = defaultdict(set)
    for plan in plans:
        found[plan.shards, plan.digest].add(plan.number)
    return {split: numbers for split, numbers in found.items() if len(numbers) < split[0]}
