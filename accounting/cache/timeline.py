"""A job's rows, kept more coarsely the older they are so that their size levels off."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from goodstream.accounting.cache.codec import decode_rows, encode_rows
from goodstream.accounting.categories import POSITIONED, is_of_speed
from goodstream.accounting.rows import (
    DAY_MS,
    HOUR_MS,
    MINUTE_MS,
    NEVER_MS,
    Row,
    by_cell,
    divide,
    join,
    merge,
)
from goodstream.accounting.runs.survival import KEPT_FOR_GOOD, LOST_FOR_GOOD, by_survival
from goodstream.protos.ledger_pb2 import TimelineState

# A settled hour with more rows than this has them merged by the minute.
_MAX_EXACT_ROWS = 150


class Hours:
    """Rows by the hour on the clock.

    An hour has totals, which a tick reads, and details, which stay compressed unless a window's
    edge or a rollback falls inside it.
    """

    def __init__(self, state: TimelineState) -> None:
        self._state = state
        self._totals: dict[int, list[Row]] = defaultdict(list)
        for row in decode_rows(state.hour_totals):
            self._totals[hour_of(row.start_ms)].append(row)

    def rows(
        self, edges_ms: Iterable[int], kept_below: dict[int, int], since_ms: int = 0
    ) -> list[Row]:
        """In detail wherever they will be divided: at those times, and by what survives."""
        divided = set(map(hour_of, edges_ms))
        rows: list[Row] = []
        for hour_ms, totals in self._totals.items():
            if hour_ms + HOUR_MS <= since_ms:
                continue
            if hour_ms in divided:
                rows += decode_rows(self._state.hour_details[hour_ms])
            elif _has_rollback(totals, kept_below):
                rows += decode_rows(self._state.hour_details[hour_ms], only_positioned=True)
                rows += [row for row in totals if row.category not in POSITIONED]
            else:
                rows += totals
        return rows

    def add(self, hours: Iterable[tuple[int, list[Row]]]) -> None:
        """Each is an hour's start, and rows that lie in it."""
        details = self._state.hour_details
        for hour_ms, rows in hours:
            rows = decode_rows(details.get(hour_ms, b"")) + rows
            details[hour_ms], self._totals[hour_ms] = encode_rows(rows), merge(rows, HOUR_MS)
        self._save_totals()

    def pop_before(self, time_ms: int) -> list[Row]:
        """Takes out the hours that begin before that time."""
        rows = []
        for hour_ms in [hour_ms for hour_ms in self._totals if hour_ms < time_ms]:
            rows += decode_rows(self._state.hour_details[hour_ms])
            del self._totals[hour_ms], self._state.hour_details[hour_ms]
        if rows:
            self._save_totals()
        return rows

    def _save_totals(self) -> None:
        self._state.hour_totals = encode_rows(row for rows in self._totals.values() for row in rows)


class Timeline:
    """Three tiers: recent rows, settled hours, and condensed rows beyond the longest window.

    No row is joined to another across one of `cuts_ms`, as where the job's chips changed.
    """

    def __init__(self, state: TimelineState) -> None:
        self._state = state
        self._recent = decode_rows(state.recent)
        self._hours = Hours(state)
        self._condensed = decode_rows(state.condensed)
        self._provisional = decode_rows(state.provisional)

    def save(self) -> None:
        """Brings the state up to date. The older tiers are written when they change."""
        self._state.recent = encode_rows(self._recent)
        self._state.provisional = encode_rows(self._provisional) if self._provisional else b""

    @property
    def recent(self) -> list[Row]:
        """The rows that have not been coarsened."""
        return self._recent

    def add_speed(self, final: list[Row], provisional: list[Row]) -> int | None:
        """They replace the provisional rows. Returns when the first change lies, if any does."""
        changed = set(self._provisional).symmetric_difference([*final, *provisional])
        self._recent, self._provisional = self._recent + final, provisional
        return min((row.start_ms for row in changed), default=None)

    def replace_from(self, time_ms: int, rows: list[Row]) -> None:
        self._recent = [row for row in self._recent if row.start_ms < time_ms] + rows

    def rows(self, edges_ms: Iterable[int], kept_below: dict[int, int]) -> list[Row]:
        """All rows, in detail as in `Hours.rows`."""
        hours = self._hours.rows(edges_ms, kept_below)
        return self._condensed + self._recent + self._provisional + hours

    def hourly_rows(
        self, since_ms: int, edges_ms: Iterable[int], kept_below: dict[int, int]
    ) -> list[Row]:
        """As `rows`, from about a time on, with none that mixes one hour with another."""
        days = self._state.days
        rows = [row for ms in days if ms + DAY_MS > since_ms for row in decode_rows(days[ms])]
        hours = self._hours.rows(edges_ms, kept_below, since_ms)
        return rows + self._recent + self._provisional + hours

    @property
    def condensed_until_ms(self) -> int:
        return max((row.end_ms for row in self._condensed), default=0)

    @property
    def end_ms(self) -> int:
        """Where the last row ends."""
        rows = self._recent or self._hours.rows((), {})
        return max(map(attrgetter("end_ms"), rows), default=0)

    def drop_days_before(self, time_ms: int) -> None:
        """Those that end by then. Their totals are closed."""
        for day_ms in [ms for ms in self._state.days if ms + DAY_MS <= time_ms]:
            del self._state.days[day_ms]

    def drop_before(self, run_start_ms: int) -> None:
        """Forgets the earlier runs."""
        _, self._recent = divide(self._recent, [run_start_ms], [run_start_ms])
        self._set_condensed([row for row in self._condensed if row.end_ms > run_start_ms])
        self._hours.pop_before(hour_of(run_start_ms))

    def coarsen_runs(self, starts_and_ends_ms: list[int], cuts_ms: list[int]) -> None:
        """Leaves their rows the same, however many of their hours had been settled before."""
        parts = divide(self._recent, starts_and_ends_ms, set(starts_and_ends_ms[::2]))
        self._recent = [row for between in parts[::2] for row in between]
        for of_a_run in parts[1::2]:
            for rows in by_hour(of_a_run).values():
                self._recent += _coarsened(rows, cuts_ms)

    def settle(
        self, before_ms: int, condensed_ms: int, kept_below: dict[int, int], cuts_ms: list[int]
    ) -> None:
        """Coarsens the rows before one whole hour, and condenses those before an earlier one."""
        if min(map(attrgetter("start_ms"), self._recent), default=NEVER_MS) >= before_ms:
            return
        old = [row for row in self._recent if row.start_ms < before_ms]
        expired, settled, overhang = divide(old, [condensed_ms, before_ms])
        self._recent = [row for row in self._recent if row.start_ms >= before_ms] + overhang
        self._hours.add((ms, _coarsened(rows, cuts_ms)) for ms, rows in by_hour(settled).items())
        expired += self._hours.pop_before(condensed_ms)
        self._add_to_days(expired, cuts_ms)
        parts = divide(self._condensed + expired, cuts_ms)
        self._set_condensed([row for part in parts for row in _condense(part, kept_below)])

    def fix_fate(self, attempts: set[int], kept_below: dict[int, int], cuts_ms: list[int]) -> None:
        """Puts condensed attempts beyond the reach of later rollbacks, so they can be forgotten."""
        parts = divide(self._condensed, cuts_ms)
        self._set_condensed([row for part in parts for row in _fixed(part, attempts, kept_below)])

    def _add_to_days(self, rows: list[Row], cuts_ms: list[int]) -> None:
        by_day: dict[int, list[Row]] = defaultdict(list)
        for hour_ms, hour in by_hour(rows).items():
            by_day[day_of(hour_ms)] += _merge(hour, HOUR_MS, cuts_ms)
        days = self._state.days
        for day_ms, added in by_day.items():
            days[day_ms] = encode_rows(decode_rows(days.get(day_ms, b"")) + added)

    def _set_condensed(self, rows: list[Row]) -> None:
        self._condensed = rows
        self._state.condensed = encode_rows(rows)


def hour_of(time_ms: int) -> int:
    return time_ms - time_ms % HOUR_MS


def day_of(time_ms: int) -> int:
    return time_ms - time_ms % DAY_MS


def by_hour(rows: list[Row]) -> dict[int, list[Row]]:
    hours: dict[int, list[Row]] = defaultdict(list)
    for hour_ms, row in by_cell(rows, HOUR_MS):
        hours[hour_ms].append(row)
    return hours


def _coarsened(hour: list[Row], cuts_ms: list[int]) -> list[Row]:
    # The rows of speed may come after the hour has been settled, so they must not decide.
    count = sum(not is_of_speed(row.category) for row in hour)
    return hour if count <= _MAX_EXACT_ROWS else _merge(hour, MINUTE_MS, cuts_ms)


def _merge(rows: list[Row], cell_ms: int, cuts_ms: list[int]) -> list[Row]:
    return [row for part in divide(rows, cuts_ms) if part for row in merge(part, cell_ms)]


def _has_rollback(rows: list[Row], kept_below: dict[int, int]) -> bool:
    """Whether any of the rows holds both steps that survive and steps that do not."""
    for row in rows:  # noqa: SIM110 - `any` costs twice as much, for each hour of each tick.
        if row.high and row.low < kept_below.get(row.attempt, 0) < row.high:
            return True
    return False


def _condense(rows: list[Row], kept_below: dict[int, int]) -> list[Row]:
    """One row a category, but step work by attempt and day: a coarse map from steps to time."""
    groups: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for fate, part in enumerate(by_survival(rows, kept_below)):
        for row in part:
            day_ms = day_of(row.start_ms) if row.category in POSITIONED else 0
            groups[row.category, row.attempt, day_ms, fate].append(row)
    return [join(group) for group in groups.values()]


def _fixed(condensed: list[Row], attempts: set[int], kept_below: dict[int, int]) -> list[Row]:
    rows: list[Row] = []
    fixed, groups = attempts | {KEPT_FOR_GOOD, LOST_FOR_GOOD}, defaultdict(list)
    parts = by_survival(condensed, kept_below)
    for fate, part in zip((LOST_FOR_GOOD, KEPT_FOR_GOOD), parts, strict=True):
        for row in part:
            if row.category in POSITIONED and row.attempt in fixed:
                groups[row.category, fate].append(row)
            else:
                rows.append(row)
    for (_, fate), group in groups.items():
        # Only the width of a fixed row's positions still means anything: it counts steps.
        width = sum(row.width for row in group)
        rows.append(join(group)._replace(attempt=fate, low=0, high=width))
    return rows
