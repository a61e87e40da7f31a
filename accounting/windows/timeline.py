"""A job's rows, kept more coarsely the older they are so that their size levels off."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from goodstream.accounting.cache.codec import decode_rows, encode_rows
from goodstream.accounting.categories import POSITIONED
from goodstream.accounting.rows import (
    DAY_MS,
    HOUR_MS,
    MINUTE_MS,
    Row,
    by_cell,
    join,
    merge,
    partition,
    split_at_position,
)
from goodstream.accounting.runs.lineage import KEPT_FOR_GOOD, LOST_FOR_GOOD
from goodstream.protos.ledger_pb2 import TimelineState

# A settled hour with more rows than this has them merged by the minute.
_MAX_EXACT_ROWS = 150


class Timeline:
    """Three tiers: recent rows, settled hours, and an archive beyond the longest window.

    A settled hour has totals, which a tick reads, and details, which stay compressed unless a
    window's edge or a rollback falls inside it.
    """

    def __init__(self, state: TimelineState) -> None:
        self._state = state
        self._recent = decode_rows(state.recent)
        self._totals: dict[int, list[Row]] = defaultdict(list)
        for row in decode_rows(state.hour_totals):
            self._totals[_hour(row.start_ms)].append(row)
        self._archive = decode_rows(state.archive)

    def save(self) -> None:
        """Brings the state up to date. The older tiers are written when they change."""
        self._state.recent = encode_rows(self._recent)

    def replace_from(self, time_ms: int, rows: list[Row]) -> None:
        self._recent = [row for row in self._recent if row.start_ms < time_ms] + rows

    def rows(self, edges_ms: Iterable[int], kept_below: dict[int, int]) -> list[Row]:
        """All rows, in detail wherever they will be divided: at those times, and by lineage."""
        return self._archive + self._since_the_archive(0, edges_ms, kept_below)

    def hourly_rows(
        self, since_ms: int, edges_ms: Iterable[int], kept_below: dict[int, int]
    ) -> list[Row]:
        """As `rows`, from about a time on, with none that mixes one hour with another."""
        days = self._state.days
        rows = [row for ms in days if ms + DAY_MS > since_ms for row in decode_rows(days[ms])]
        return rows + self._since_the_archive(_hour(since_ms), edges_ms, kept_below)

    def drop_days_before(self, time_ms: int) -> None:
        """Those that end by then. Their totals are closed."""
        for day_ms in [ms for ms in self._state.days if ms + DAY_MS <= time_ms]:
            del self._state.days[day_ms]

    def _since_the_archive(
        self, since_ms: int, edges_ms: Iterable[int], kept_below: dict[int, int]
    ) -> list[Row]:
        divided = {_hour(edge_ms) for edge_ms in edges_ms}
        rows = list(self._recent)
        for hour_ms, totals in self._totals.items():
            if hour_ms < since_ms:
                continue
            if hour_ms in divided:
                rows += decode_rows(self._state.hour_details[hour_ms])
            elif _has_rollback(totals, kept_below):
                rows += decode_rows(self._state.hour_details[hour_ms], only_positioned=True)
                rows += [row for row in totals if row.category not in POSITIONED]
            else:
                rows += totals
        return rows

    @property
    def archived_until_ms(self) -> int:
        """Before this time only totals are known."""
        return max((row.end_ms for row in self._archive), default=0)

    @property
    def end_ms(self) -> int:
        """Where the last row ends."""
        return max(map(attrgetter("end_ms"), self._recent), default=0) or self.detailed_stretch()[1]

    def detailed_stretch(self) -> tuple[int, int]:
        """From the archive's end to the last row's."""
        rows = [*self._recent, *(row for totals in self._totals.values() for row in totals)]
        return min((row.start_ms for row in rows), default=0), max(
            (row.end_ms for row in rows), default=0
        )

    def drop_before(self, time_ms: int) -> None:
        """Forgets an earlier life."""
        self._recent = [row for row in self._recent if row.start_ms >= time_ms]
        self._set_archive([row for row in self._archive if row.end_ms > time_ms])
        self._pop_hours(before_ms=_hour(time_ms))
        self._state.days.clear()
        self._save_totals()

    def settle(
        self, before_ms: int, history_ms: int, kept_below: dict[int, int], changes_ms: list[int]
    ) -> int:
        """Coarsens the whole hours before a time. Returns where the archive ends.

        No row is joined to another across one of `changes_ms`, at which the job's chips changed.
        """
        before_ms = _hour(before_ms)
        archive_ms = _hour(before_ms - history_ms)
        if not self._recent or min(self._recent).start_ms >= before_ms:
            return archive_ms
        settled = [row for row in self._recent if row.start_ms < before_ms]
        settled, overhang = partition(settled, before_ms)
        self._recent = [row for row in self._recent if row.start_ms >= before_ms] + overhang
        expired, settled = partition(settled, archive_ms)
        for hour_ms, rows in _by_hour(settled).items():
            details = rows if len(rows) <= _MAX_EXACT_ROWS else _merge(rows, MINUTE_MS, changes_ms)
            self._state.hour_details[hour_ms] = encode_rows(details)
            self._totals[hour_ms] = merge(details, HOUR_MS)
        expired += self._pop_hours(before_ms=archive_ms)
        self._add_to_days(expired, changes_ms)
        parts = _between(self._archive + expired, changes_ms)
        self._set_archive([row for part in parts for row in _condense(part, kept_below)])
        self._save_totals()
        return archive_ms

    def fix_fate(
        self, attempts: set[int], kept_below: dict[int, int], changes_ms: list[int]
    ) -> None:
        """Puts archived attempts beyond the reach of later rollbacks, so they can be forgotten."""
        parts = _between(self._archive, changes_ms)
        self._set_archive([row for part in parts for row in _fixed(part, attempts, kept_below)])

    def _add_to_days(self, rows: list[Row], changes_ms: list[int]) -> None:
        by_day: dict[int, list[Row]] = defaultdict(list)
        for hour_ms, hour in _by_hour(rows).items():
            by_day[hour_ms - hour_ms % DAY_MS] += _merge(hour, HOUR_MS, changes_ms)
        days = self._state.days
        for day_ms, added in by_day.items():
            days[day_ms] = encode_rows(decode_rows(days.get(day_ms, b"")) + added)

    def _pop_hours(self, before_ms: int) -> list[Row]:
        rows = []
        for hour_ms in [hour_ms for hour_ms in self._totals if hour_ms < before_ms]:
            rows += decode_rows(self._state.hour_details[hour_ms])
            del self._totals[hour_ms], self._state.hour_details[hour_ms]
        return rows

    def _save_totals(self) -> None:
        self._state.hour_totals = encode_rows(row for rows in self._totals.values() for row in rows)

    def _set_archive(self, rows: list[Row]) -> None:
        self._archive = rows
        self._state.archive = encode_rows(rows)


def _hour(time_ms: int) -> int:
    return time_ms - time_ms % HOUR_MS


def _by_hour(rows: list[Row]) -> dict[int, list[Row]]:
    hours: dict[int, list[Row]] = defaultdict(list)
    for hour_ms, row in by_cell(rows, HOUR_MS):
        hours[hour_ms].append(row)
    return hours


def _between(rows: list[Row], times_ms: list[int]) -> Iterator[list[Row]]:
    """The rows up to each of the sorted times in turn, and then the rest."""
    for time_ms in times_ms:
        before, rows = partition(rows, time_ms)
        yield before
    yield rows


def _merge(rows: list[Row], cell_ms: int, changes_ms: list[int]) -> list[Row]:
    return [row for part in _between(rows, changes_ms) for row in merge(part, cell_ms)]


def _fixed(archived: list[Row], attempts: set[int], kept_below: dict[int, int]) -> list[Row]:
    rows: list[Row] = []
    fates: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in _condense(archived, kept_below):
        is_fixed = row.attempt in attempts or row.attempt in (KEPT_FOR_GOOD, LOST_FOR_GOOD)
        if row.category in POSITIONED and is_fixed:
            is_kept = row.high <= kept_below.get(row.attempt, 0)
            fates[row.category, KEPT_FOR_GOOD if is_kept else LOST_FOR_GOOD].append(row)
        else:
            rows.append(row)
    for (_, fate), group in fates.items():
        # Only the width of a fixed row's positions still means anything: it counts steps.
        width = sum(row.width for row in group)
        rows.append(join(group)._replace(attempt=fate, low=0, high=width))
    return rows


def _has_rollback(rows: list[Row], kept_below: dict[int, int]) -> bool:
    """Whether any of the rows holds both steps that survive and steps that do not."""
    for row in rows:  # noqa: SIM110 - `any` costs twice as much, for each hour of each tick.
        if row.high and row.low < kept_below.get(row.attempt, 0) < row.high:
            return True
    return False


def _condense(rows: list[Row], kept_below: dict[int, int]) -> list[Row]:
    """One row a category, but step work by attempt and day: a coarse map from steps to time."""
    groups: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for whole in rows:
        position = kept_below.get(whole.attempt, 0)
        is_divided = whole.low < position < whole.high
        for row in split_at_position(whole, position) if is_divided else [whole]:
            if row.category in POSITIONED:
                day, is_kept = row.start_ms // DAY_MS, row.high <= position
                groups[row.category, row.attempt, day, is_kept].append(row)
            else:
                groups[(row.category,)].append(row)
    return [join(group) for group in groups.values()]
