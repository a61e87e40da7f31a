"""A job's newest hours, in which every fact is kept so that order and repeats cannot matter."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from operator import ne

from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.cache.codec import decode_facts, encode_facts
from goodstream.accounting.cache.pages import Classification, classify_from
from goodstream.accounting.events.compact import CLOSE, KIND, TIME, Fact
from goodstream.accounting.rows import HOUR_MS
from goodstream.protos.ledger_pb2 import LedgerState, Page

HORIZON_MS = 2 * HOUR_MS
# Enough for ten steps a second, each with a data load. Faster jobs get a shorter horizon.
_MAX_BYTES = 280_000
# Only a flood of events without steps makes a page this long. Its middle is then shed.
_MAX_PAGE_FACTS = 200_000


@dataclass(frozen=True)
class Update:
    """The rows from `from_ms` on are to be replaced by those of the classification."""

    from_ms: int
    classification: Classification
    newest_fact_ms: int


class OpenTime:
    """Keeps the pages and the attempts of a ledger's state."""

    def __init__(self, state: LedgerState) -> None:
        self._state = state
        if not state.pages:
            state.pages.add(start_ms=-1, depends_until_ms=-1)

    @property
    def first_page(self) -> Page:
        """Facts up to its `depends_until_ms` come too late, and rows before its start are final."""
        return self._state.pages[0]

    def update(self, new: list[Fact], present: Callable[[int, int], Ending]) -> Update:
        """Takes in sorted facts and classifies anew the time that they or the clock changed.

        Args:
            present: the current attempt's ending, given its start and the newest fact's time.
        """
        state, pages = self._state, self._state.pages
        index = len(pages) - 1
        while new and pages[index].depends_until_ms >= new[0][TIME]:
            index -= 1
        page = pages[index]
        stored = [fact for later in pages[index:] for fact in decode_facts(later.facts)]
        facts = _without_repeats(sorted(stored + new) if stored else new)
        # To close a job is no sign of its life.
        newest_ms = next((fact[TIME] for fact in reversed(facts) if fact[KIND] != CLOSE), 0)

        position = bisect_left(state.attempts, page.carry.attempt, key=lambda a: a.number)
        resumed = state.attempts[position] if page.carry.mid_attempt else None
        classification = classify_from(
            page, facts, resumed, lambda start_ms: present(start_ms, newest_ms)
        )
        del state.attempts[position:]
        state.attempts.extend(classification.attempts)
        from_ms = page.start_ms
        del pages[index + 1 :]
        self._store(facts, classification, newest_ms)
        return Update(from_ms, classification, newest_ms)

    def _store(self, facts: list[Fact], classification: Classification, newest_ms: int) -> None:
        """Spreads facts over the last page and the new ones, and drops the settled pages.

        The horizon trails the newest fact, not the clock, so that silence settles nothing: a
        trainer that was only cut off can still fill it in.
        """
        pages, starts = self._state.pages, classification.page_starts
        horizon_ms = newest_ms - HORIZON_MS
        # Of the pages that are settled at once, only the last is worth writing.
        settled = bisect_left(starts, horizon_ms, key=lambda start: start.depends_until_ms)
        if settled:
            del pages[:]
            starts = starts[settled - 1 :]
        first_written = max(len(pages) - 1, 0)
        for start in starts:
            pages.add(
                start_ms=start.time_ms, depends_until_ms=start.depends_until_ms, carry=start.carry()
            )
        end = len(facts)
        for page in reversed(pages[first_written:]):
            begin = bisect_left(facts, (page.start_ms,))
            page.facts = encode_facts(self._bounded(facts[begin:end]))
            end = begin

        size = sum(len(page.facts) for page in pages)
        # A page that awaits facts cannot be the first, or they would count as late.
        while len(pages) > 1 and pages[1].depends_until_ms < newest_ms:
            if pages[1].depends_until_ms >= horizon_ms and size <= _MAX_BYTES:
                break
            size -= len(pages[0].facts)
            del pages[0]

    def _bounded(self, facts: list[Fact]) -> list[Fact]:
        if len(facts) <= _MAX_PAGE_FACTS:
            return facts
        each_end = _MAX_PAGE_FACTS // 4
        self._state.shed_events += len(facts) - 2 * each_end
        self._state.shed_ms = max(self._state.shed_ms, facts[-each_end - 1][TIME])
        return facts[:each_end] + facts[-each_end:]


def _without_repeats(facts: list[Fact]) -> list[Fact]:
    """Of sorted facts. Comparing neighbours is several times faster than hashing them."""
    return list(compress(facts, map(ne, facts, [None, *facts])))
