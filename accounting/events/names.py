"""Bounds how many custom events and functions have rows of their own in one life."""

from collections.abc import Iterable, MutableSequence

from goodstream.accounting.categories import (
    CUSTOM_PREFIX,
    RECOMPILATIONS_PREFIX,
    RECOMPILING_PREFIX,
)
from goodstream.accounting.rows import FINE_MS, Row, merge
from goodstream.protos.ledger_pb2 import LedgerState

MAX_NAMES = 32
OTHER_NAME = "(other)"
_PREFIXES = (CUSTOM_PREFIX, RECOMPILING_PREFIX, RECOMPILATIONS_PREFIX)


def start_names_afresh(state: LedgerState, life_ms: int, stored_rows: Iterable[Row]) -> None:
    """For another life than at the last tick: keeps only the names that its rows have."""
    state.names_since_ms = life_ms
    del state.custom_names[:], state.function_names[:]
    _bounded([row for row in stored_rows if row.end_ms > life_ms], state)


def with_bounded_names(rows: list[Row], state: LedgerState) -> list[Row]:
    """The rows, with those of each name beyond a life's first few under OTHER_NAME."""
    life_ms = state.names_since_ms
    earlier = [row for row in rows if row.start_ms < life_ms]
    if not earlier:
        return _bounded(rows, state)
    # They are kept until a step has confirmed the new life.
    rows = [row for row in rows if row.start_ms >= life_ms]
    return _bounded(earlier, LedgerState()) + _bounded(rows, state)


def _bounded(rows: list[Row], state: LedgerState) -> list[Row]:
    """Adds new names to the state's, the earliest first, while there is room."""
    named = {
        category for category in {row.category for row in rows} if category.startswith(_PREFIXES)
    }
    others = {}
    for row in sorted(row for row in rows if row.category in named):
        prefix, colon, name = row.category.partition(":")
        names = state.custom_names if prefix + colon == CUSTOM_PREFIX else state.function_names
        if row.category in named and not _admit(name, names):
            others[row.category] = prefix + colon + OTHER_NAME
        named.discard(row.category)
    if not others:
        return rows
    # A flood of names would have a row each.
    amounts: dict[tuple[int, int, str], int] = {}
    for row in rows:
        if row.category in others:
            key = (row.start_ms, row.end_ms, others[row.category])
            amounts[key] = amounts.get(key, 0) + row.amount
    kept = [row for row in rows if row.category not in others]
    renamed = [
        Row(start, end, amount, category) for (start, end, category), amount in amounts.items()
    ]
    counts = [row for row in renamed if row.category.startswith(RECOMPILATIONS_PREFIX)]
    times = [row for row in renamed if not row.category.startswith(RECOMPILATIONS_PREFIX)]
    return kept + times + merge(counts, FINE_MS)


def _admit(name: str, names: MutableSequence[str]) -> bool:
    if name == OTHER_NAME or name in names:
        return True
    if len(names) < MAX_NAMES:
        names.append(name)
    return name in names
