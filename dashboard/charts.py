"""Charts over time, as inline SVG. Colours are the style sheet's variables."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import leather
from markupsafe import Markup

# Text in an SVG shrinks with it, so the style sheet picks one of two drawings.
_SIZES = {"wide": (1060, 7), "narrow": (340, 3)}
_TICK_SECONDS = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400)
_DAY_SECONDS = 86_400
# Padding the value labels to one width lines the charts up.
_LABEL_CHARS = 6

leather.theme.margin = 0.0
leather.theme.background_color = "none"


@dataclass(frozen=True)
class Curve:
    colour: str
    # Epoch seconds, and a value or None for a gap.
    points: Sequence[tuple[float, float | None]]


@dataclass(frozen=True)
class Column:
    start: float
    end: float
    # Colours and percentages, from the bottom up.
    parts: Sequence[tuple[str, float]]
    tooltip: str


def line_chart(
    curves: Sequence[Curve],
    span: tuple[float, float],
    title: str,
    format_value: Callable[[float], str],
    top: float | None = None,
) -> Markup:
    """Empty if no curve has a value."""
    curves = [curve for curve in curves if any(value is not None for _, value in curve.points)]
    if not curves:
        return Markup()
    layers: list[tuple[Any, Any]] = []
    for curve in curves:
        series = leather.Series(curve.points)
        layers.append((series, _Line(f"var(--{curve.colour})")))
        if len(curve.points) < 40:
            layers.append((series, _Dots(f"var(--{curve.colour})", 2.5)))
    highest = max(value or 0 for curve in curves for _, value in curve.points)
    return _chart(layers, span, top or _round_up(highest), title, format_value, height=200)


def stacked_chart(
    columns: Sequence[Column], notes: Sequence[tuple[float, str]], title: str
) -> Markup:
    """Shares of each stretch of time, with notes that point at moments."""
    span = (columns[0].start, columns[-1].end)
    layer = (leather.Series([(span[0], 0), (span[1], 100)]), _Stack(columns, notes))
    return _chart(
        [layer], span, 100, title, "{:.0f}%".format, height=170, headroom=30 * bool(notes)
    )


def sparkline(values: Sequence[float]) -> Markup:
    top, gaps = max(values) or 1, max(len(values) - 1, 1)
    points = " ".join(f"{100 * n / gaps:.1f},{22 - 20 * v / top:.1f}" for n, v in enumerate(values))
    drawing = '<svg class="spark" viewBox="0 0 100 24" role="img" aria-label="History">{}</svg>'
    return Markup(drawing).format(Markup('<polyline points="{}"/>').format(points))


def _chart(
    layers: Sequence[tuple[Any, Any]],
    span: tuple[float, float],
    top: float,
    title: str,
    format_value: Callable[[float], str],
    height: int,
    headroom: int = 0,
) -> Markup:
    drawings = []
    for size, (width, most_ticks) in _SIZES.items():
        chart = leather.Chart()
        for series, shape in layers:
            chart.add_series(series, shape)
        chart.set_x_scale(_Scale(*span))
        chart.set_y_scale(_Scale(0, top))
        ticks, pattern = _time_ticks(*span, most_ticks)
        chart.add_x_axis(ticks, lambda tick, *_, p=pattern: time.strftime(p, time.gmtime(tick)))
        chart.add_y_axis([0, top / 2, top], lambda v, *_: format_value(v).rjust(_LABEL_CHARS))
        box = f"0 {-8 - headroom} {width + 20} {height + 10 + headroom}"
        attributes = {"class": f"chart {size}", "viewBox": box, "role": "img", "aria-label": title}
        root = ElementTree.Element("svg", attributes)
        root.append(chart.to_svg_group(width, height))
        drawings.append(ElementTree.tostring(root, encoding="unicode"))
    # ElementTree has escaped all text.
    return Markup("".join(drawings))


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


def _round_up(value: float) -> float:
    """To a number whose half is a round duration too."""
    unit = next((unit for unit in (3_600, 60) if value >= 2 * unit), 1)
    power = unit * 10.0 ** math.floor(math.log10((value or 1) / unit))
    return next(n * power for n in (1, 2, 3, 4, 6, 8, 10, 20) if n * power >= value * 1.05)


class _Scale(leather.Scale):  # type: ignore[misc]
    """leather's own linear scale widens its ends to round numbers, which times are not."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._range = low, (high - low) or 1

    def contains(self, value: float) -> bool:
        return True

    def project(self, value: float, first: float, last: float) -> float:
        return round(first + (last - first) * (value - self._low) / self._range, 1)


class _NoLegend:
    """Legends are HTML, which wraps."""

    def legend_to_svg(self, *_: object) -> list[object]:
        return []


class _Line(_NoLegend, leather.Line):  # type: ignore[misc]
    pass


class _Dots(_NoLegend, leather.Dots):  # type: ignore[misc]
    pass


class _Stack(leather.Shape):  # type: ignore[misc]
    def __init__(self, columns: Sequence[Column], notes: Sequence[tuple[float, str]]) -> None:
        self._columns, self._notes = columns, notes

    def validate_series(self, series: object) -> None:
        """The series only gives the chart its axes' types."""

    def to_svg(
        self, width: float, height: float, x: _Scale, y: _Scale, *_: object
    ) -> ElementTree.Element:
        group = ElementTree.Element("g", {"class": "stack"})
        for column in self._columns:
            left, right = (x.project(edge, 0, width) for edge in (column.start, column.end))
            cell = ElementTree.SubElement(group, "g")
            ElementTree.SubElement(cell, "title").text = column.tooltip
            floor = 0.0
            for colour, percent in column.parts:
                bottom, top = (y.project(level, height, 0) for level in (floor, floor + percent))
                outline = f"M{left} {bottom}V{top}H{right}V{bottom}z"
                ElementTree.SubElement(cell, "path", d=outline, fill=f"var(--{colour})")
                floor += percent
        self._add_notes(group, width, x)
        return group

    def _add_notes(self, group: ElementTree.Element, width: float, x: _Scale) -> None:
        """In order of importance. One that would overlap an earlier one is left out."""
        taken: list[tuple[float, float]] = []
        for moment, text in self._notes:
            at, half = x.project(moment, 0, width), 3.8 * len(text)
            middle = min(max(at, half - 40), width - half)
            if all(abs(middle - other) > half + reach for other, reach in taken):
                taken.append((middle, half))
                ElementTree.SubElement(group, "path", {"class": "pin", "d": f"M{at} 0l-5-9h10z"})
                place = {"class": "note", "x": f"{middle:.1f}", "y": "-16"}
                ElementTree.SubElement(group, "text", place).text = text
