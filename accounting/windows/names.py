"""Bounds how many custom events and functions are shown under names of their own."""

from collections import Counter
from collections.abc import Iterable, MutableSequence

from goodstream.accounting.categories import (
    CUSTOM_PREFIX,
    EXCLUDED_PREFIX,
    RECOMPILATIONS_PREFIX,
    RECOMPILING_PREFIX,
)
from goodstream.accounting.rows import FINE_MS, Row, merge
from goodstream.protos.ledger_pb2 import LedgerState

_MAX_NAMES = 32
_OTHER_NAME = "(other)"
_PREFIXES = (CUSTOM_PREFIX, RECOMPILING_PREFIX, RECOMPILATIONS_PREFIX)


def with_bounded_names(rows: list[Row], state: LedgerState) -> list[Row]:
    """Of one run. Adds new names to the state's, the earliest first, while there is room."""
    named = {
        category for category in {row.category for row in rows} if category.startswith(_PREFIXES)
    }
    in_order = (row.category for row in sorted(row for row in rows if row.category in named))
    others = _beyond_the_limit(dict.fromkeys(in_order), state)
    if not others:
        return rows
    # A flood of names would have a row each.
    amounts = Counter[tuple[int, int, str]]()
    for row in rows:
        if row.category in others:
            amounts[row.start_ms, row.end_ms, others[row.category]] += row.amount
    kept = [row for row in rows if row.category not in others]
    renamed = [
        Row(start, end, amount, category) for (start, end, category), amount in amounts.items()
    ]
    counts = [row for row in renamed if row.category.startswith(RECOMPILATIONS_PREFIX)]
    times = [row for row in renamed if not row.category.startswith(RECOMPILATIONS_PREFIX)]
    return kept + times + merge(counts, FINE_MS)


def with_few_names(tally: Counter[str]) -> Counter[str]:
    """The tally of several runs, each of which had its own names. The largest keep theirs."""
    named = sorted((-tally[key], key) for key in tally if key.startswith(_PREFIXES))
    for category, other in _beyond_the_limit([key for _, key in named], LedgerState()).items():
        for prefix in "", EXCLUDED_PREFIX:
            tally[prefix + other] += tally.pop(prefix + category, 0)
    return tally


def _beyond_the_limit(named: Iterable[str], state: LedgerState) -> dict[str, str]:
    """By each category whose name finds no room among the state's, the one that replaces it."""
    others = {}
    for category in named:
        prefix, colon, name = category.partition(":")
        names = state.custom_names if prefix + colon == CUSTOM_PREFIX else state.function_names
        if not _admit(name, names):
            others[category] = prefix + colon + _OTHER_NAME
    return others


def _admit(name: str, names: MutableSequence[str]) -> bool:
    if name == _OTHER_NAME or name in names:
        return True
    if len(names) < _MAX_NAMES:
        names.append(name)
    return name in names
