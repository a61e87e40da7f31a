"""Charts over time, as inline SVG. Colours are the style sheet's variables."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from goodstream.protos.ledger_pb2 import RankColumn

# Text in an SVG shrinks with it, so the style sheet picks one of two drawings.
_SIZES = {"wide": (1060, 7), "narrow": (340, 3)}
_TICK_SECONDS = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400)
_DAY_SECONDS = 86_400
# Room for the labels of values and of times, and above for notes.
_LEFT, _BELOW, _NOTES_ABOVE = 56, 26, 30
_HALF_A_LETTER = 3.8
# A curve with fewer points than this shows them.
_DOTTED_POINTS = 40
_LABELLED_RANKS = 8
# Each shade begins where a rank is later than the median rank by so many percent of a step.
RANK_SHADES = (5, 10, 25)


@dataclass(frozen=True)
class Curve:
    colour: str
    # Epoch seconds, and a value or None for a gap.
    points: Sequence[tuple[float, float | None]]


@dataclass(frozen=True)
class Column:
    start: float
    end: float
    # Colours and amounts, from the bottom up.
    parts: Sequence[tuple[str, float]]
    tooltip: str


@dataclass(frozen=True)
class _Plot:
    """The area inside the axes."""

    span: tuple[float, float]
    top: float
    width: int
    height: int

    def x(self, seconds: float) -> float:
        start, end = self.span
        return round(self.width * (seconds - start) / (end - start or 1), 1)

    def y(self, value: float) -> float:
        return round(self.height * (1 - value / self.top), 1)


def line_chart(
    curves: Sequence[Curve],
    span: tuple[float, float],
    title: str,
    format_value: Callable[[float], str],
    top: float | None = None,
) -> Markup:
    """Empty if no curve has a value."""
    values = [value for curve in curves for _, value in curve.points if value is not None]
    if not values:
        return Markup()

    def draw(plot: _Plot) -> Iterable[Markup]:
        return (shape for curve in curves for shape in _curve(plot, curve))

    top = top or _round_up(max(values), (3_600, 60))
    return _chart(draw, span, top, title, _labels(top, format_value))


def stacked_chart(
    columns: Sequence[Column],
    title: str,
    format_value: Callable[[float], str],
    top: float | None = None,
    notes: Sequence[tuple[float, str]] = (),
    span: tuple[float, float] | None = None,
) -> Markup:
    """Notes point at moments, and come in order of importance."""
    highest = max(sum(amount for _, amount in column.parts) for column in columns)

    def draw(plot: _Plot) -> Iterable[Markup]:
        shapes = [*(_column(plot, column) for column in columns), *_notes(plot, notes)]
        return [Markup('<g class="stack">{}</g>').format(Markup().join(shapes))]

    span = span or (columns[0].start, columns[-1].end)
    headroom = _NOTES_ABOVE if notes else 0
    top = top or _round_up(highest)
    return _chart(draw, span, top, title, _labels(top, format_value), headroom)


def rank_chart(columns: Sequence[RankColumn], span: tuple[float, float]) -> Markup:
    """Ranks against time. The later a rank was, the darker it is. Empty without columns."""
    if not columns:
        return Markup()
    ranks = max(column.ranks for column in columns)
    # Each label stands beside the middle of its rank.
    labelled = range(ranks) if ranks <= _LABELLED_RANKS else (0, ranks // 2, ranks - 1)

    def draw(plot: _Plot) -> Iterator[Markup]:
        outlines: dict[int, list[str]] = {shade: [] for shade in range(len(RANK_SHADES) + 1)}
        for column in columns:
            left = max(plot.x(column.start_ms / 1_000), 0)
            right = min(plot.x(column.end_ms / 1_000 + _step_seconds(column)), plot.width)
            height, row = column.ranks / len(column.excess_percents), 0
            shades = (bisect_right(RANK_SHADES, each) for each in column.excess_percents)
            for shade, alike in groupby(shades):
                bottom, row = plot.y(row * height), row + len(list(alike))
                outlines[shade].append(f"M{left} {bottom}V{plot.y(row * height)}H{right}V{bottom}z")
        path = Markup('<path class="ranks" d="{}" fill="var(--late-{})"/>')
        return (path.format("".join(each), shade) for shade, each in outlines.items() if each)

    labels = {rank + 0.5: str(rank) for rank in labelled}
    return _chart(draw, span, ranks, "Ranks over time", labels)


def _step_seconds(column: RankColumn) -> float:
    """A column ends where its last step begins. One of a single step is drawn a minute wide."""
    return (
        (column.end_ms - column.start_ms) / 1_000 / (column.steps - 1) if column.steps > 1 else 60
    )


def sparkline(values: Sequence[float]) -> Markup:
    top, gaps = max(values) or 1, max(len(values) - 1, 1)
    points = " ".join(f"{100 * n / gaps:.1f},{22 - 20 * v / top:.1f}" for n, v in enumerate(values))
    drawing = '<svg class="spark" viewBox="0 0 100 24" role="img" aria-label="History">{}</svg>'
    return Markup(drawing).format(Markup('<polyline points="{}"/>').format(points))


def _chart(
    draw: Callable[[_Plot], Iterable[Markup]],
    span: tuple[float, float],
    top: float,
    title: str,
    labels: dict[float, str],
    headroom: int = 0,
) -> Markup:
    drawings = Markup()
    for size, (width, most_ticks) in _SIZES.items():
        plot = _Plot(span, top, width - _LEFT, height=160)
        box = f"{-_LEFT} {-8 - headroom} {width + 20} {plot.height + 8 + headroom + _BELOW}"
        shapes = Markup().join([*_axes(plot, most_ticks, labels), *draw(plot)])
        drawing = Markup('<svg class="chart {}" viewBox="{}" role="img" aria-label="{}">{}</svg>')
        drawings += drawing.format(size, box, title, shapes)
    return drawings


def _labels(top: float, format_value: Callable[[float], str]) -> dict[float, str]:
    return {value: format_value(value) for value in (0, top / 2, top)}


def _axes(plot: _Plot, most_ticks: int, labels: dict[float, str]) -> Iterator[Markup]:
    tick = Markup('<path class="tick" d="{}"/><text x="{}" y="{}" text-anchor="{}">{}</text>')
    for value, label in labels.items():
        y = plot.y(value)
        yield tick.format(f"M-4 {y}H{plot.width}", -8, y + 4, "end", label)
    ticks, pattern = _time_ticks(*plot.span, most_ticks)
    for seconds in ticks:
        x, label = plot.x(seconds), time.strftime(pattern, time.gmtime(seconds))
        yield tick.format(f"M{x} 0V{plot.height + 4}", x, plot.height + 20, "middle", label)


def _curve(plot: _Plot, curve: Curve) -> Iterator[Markup]:
    for is_gap, points in groupby(curve.points, key=lambda point: point[1] is None):
        if is_gap:
            continue
        places = [(plot.x(seconds), plot.y(value or 0)) for seconds, value in points]
        line = " ".join(f"{x},{y}" for x, y in places)
        yield Markup('<polyline points="{}" stroke="var(--{})"/>').format(line, curve.colour)
        if len(curve.points) < _DOTTED_POINTS or len(places) == 1:
            dot = Markup('<circle cx="{}" cy="{}" r="2.5" fill="var(--{})"/>')
            yield from (dot.format(x, y, curve.colour) for x, y in places)


def _column(plot: _Plot, column: Column) -> Markup:
    left, right, floor = plot.x(column.start), plot.x(column.end), 0.0
    shapes = [Markup("<title>{}</title>").format(column.tooltip)]
    for colour, amount in column.parts:
        bottom, top = plot.y(floor), plot.y(floor + amount)
        outline = f"M{left} {bottom}V{top}H{right}V{bottom}z"
        shapes.append(Markup('<path d="{}" fill="var(--{})"/>').format(outline, colour))
        floor += amount
    return Markup("<g>{}</g>").format(Markup().join(shapes))


def _notes(plot: _Plot, notes: Sequence[tuple[float, str]]) -> Iterator[Markup]:
    """One that would overlap an earlier one is left out."""
    note = Markup(
        '<path class="pin" d="M{} 0l-5-9h10z"/><text class="note" x="{}" y="-16">{}</text>'
    )
    taken: list[tuple[float, float]] = []
    for moment, text in notes:
        at, half = plot.x(moment), _HALF_A_LETTER * len(text)
        middle = round(max(min(at, plot.width - half), half - _LEFT), 1)
        if all(abs(middle - other) > half + reach for other, reach in taken):
            taken.append((middle, half))
            yield note.format(at, middle, text)


def _time_ticks(start: float, end: float, most: int) -> tuple[list[float], str]:
    least = (end - start) / most
    step = next(
        (s for s in _TICK_SECONDS if s >= least), math.ceil(least / _DAY_SECONDS) * _DAY_SECONDS
    )
    if step >= _DAY_SECONDS:
        pattern = "%b %d"
    else:
        pattern = "%H:%M:%S" if step < 60 else "%H:%M" if end - start < _DAY_SECONDS else "%a %H:%M"
    ticks = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    return [*ticks] or [start], pattern


def _round_up(value: float, units: Sequence[int] = ()) -> float:
    """To a number whose half is round too, in the first of the units that it has two of."""
    unit = next((unit for unit in units if value >= 2 * unit), 1)
    power = unit * 10.0 ** math.floor(math.log10((value or 1) / unit))
    return next(n * power for n in (1, 2, 3, 4, 6, 8, 10, 20) if n * power >= value * 1.05)
