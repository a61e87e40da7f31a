"""Events and rows as compressed columns, which take about a byte an event."""

import zlib
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, groupby, repeat
from operator import add, attrgetter, itemgetter, sub

from goodstream.accounting.categories import POSITIONED
from goodstream.accounting.events.compact import (
    ABOUT_STEPS,
    KIND,
    LOAD_END,
    LOAD_START,
    TIME,
    WRITER,
    CompactEvent,
)
from goodstream.accounting.rows import Row, as_row
from goodstream.common.compression import deflate, inflate
from goodstream.protos.ledger_pb2 import EventColumns, LedgerState, RowColumns

_FREQUENT = ABOUT_STEPS | {LOAD_START, LOAD_END}
_CHECKSUM_BYTES = LedgerState(checksum=0).ByteSize()
_CHECKSUM_TAG = LedgerState(checksum=0).SerializeToString()[:-4]


def encode_state(state: LedgerState) -> bytes:
    data = state.SerializeToString(deterministic=True)
    return _checksum_of(data) + data


def decode_state(data: bytes) -> LedgerState:
    """Raises ValueError or DecodeError. Most of it is unpacked only when a tick needs it."""
    head, rest = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    # Earlier releases wrote none.
    if head.startswith(_CHECKSUM_TAG) and head != _checksum_of(rest):
        raise ValueError("its checksum is wrong")
    state = LedgerState.FromString(data)
    state.ClearField("checksum")
    return state


def _checksum_of(data: bytes) -> bytes:
    return LedgerState(checksum=zlib.crc32(data)).SerializeToString()


def encode_events(events: list[CompactEvent]) -> bytes:
    if not events:
        return b""
    rare = [(value, name) for _, kind, value, name, _ in events if kind not in _FREQUENT]
    columns = EventColumns(
        time_deltas=deltas([event[TIME] for event in events]),
        kinds=[event[KIND] for event in events],
        step_deltas=deltas([step for _, kind, step, _, _ in events if kind in ABOUT_STEPS]),
        values=[value for value, _ in rare],
        names=[name for _, name in rare],
    )
    for writer, group in groupby(map(itemgetter(WRITER), events)):
        columns.writers.append(writer)
        columns.writer_counts.append(len(list(group)))
    return deflate(columns.SerializeToString())


def decode_events(data: bytes) -> list[CompactEvent]:
    if not data:
        return []
    columns = EventColumns.FromString(inflate(data))
    times, steps = accumulate(columns.time_deltas), accumulate(columns.step_deltas)
    values, names = iter(columns.values), iter(columns.names)
    # Version 1 has no writers.
    writers = chain(*map(repeat, columns.writers, columns.writer_counts), repeat(0))
    return [
        (time_ms, kind, next(steps) if kind in ABOUT_STEPS else 0, "", writer)
        if kind in _FREQUENT
        else (time_ms, kind, next(values), next(names), writer)
        for time_ms, kind, writer in zip(times, columns.kinds, writers, strict=False)
    ]


def encode_rows(rows: Iterable[Row]) -> bytes:
    columns = RowColumns()
    # Two stable sorts take half the time of one by both keys.
    ordered = sorted(rows, key=attrgetter("start_ms"))
    ordered.sort(key=attrgetter("category"))
    for category, group in groupby(ordered, key=attrgetter("category")):
        starts, ends, amounts, _, attempts, lows, highs = zip(*group, strict=True)
        series = columns.series.add(
            category=category,
            start_deltas=deltas(list(starts)),
            lengths=list(map(sub, ends, starts)),
            amounts=amounts,
        )
        if category in POSITIONED:
            series.attempts.extend(attempts)
            series.position_gaps.extend(list(map(sub, lows, (0, *highs))))
            series.position_widths.extend(list(map(sub, highs, lows)))
    return deflate(columns.SerializeToString())


def decode_rows(data: bytes, only_positioned: bool = False) -> list[Row]:
    if not data:
        return []
    rows: list[Row] = []
    for series in RowColumns.FromString(inflate(data)).series:
        if only_positioned and series.category not in POSITIONED:
            continue
        starts = list(accumulate(series.start_deltas))
        zeros = [0] * len(starts)
        widths = list(series.position_widths) or zeros
        highs = list(accumulate(map(add, series.position_gaps, widths))) or zeros
        fields = zip(
            starts,
            map(add, starts, series.lengths),
            series.amounts,
            repeat(series.category),
            series.attempts or zeros,
            map(sub, highs, widths),
            highs,
            strict=False,
        )
        rows += map(as_row, fields)
    return rows


def deltas(values: Sequence[int]) -> list[int]:
    return list(map(sub, values, (0, *values)))
