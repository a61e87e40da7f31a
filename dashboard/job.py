"""One job's view."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from markupsafe import Markup

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.states import HALTED
from goodstream.accounting.windows.curves import Sample
from goodstream.analysis.advice import Advice, advise
from goodstream.analysis.outages import Outage, outages_of
from goodstream.analysis.words import (
    goodput_of,
    in_words,
    is_explained,
    known_cause,
    largest_first,
    reason_in_words,
    stopped_at,
)
from goodstream.common.formatting import format_duration, format_time, format_window
from goodstream.common.periods import Period
from goodstream.dashboard.charts import Column, Curve, line_chart, rank_chart, stacked_chart
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.storage.health import is_ticking

# A link to a moment opens so much on each side of it.
AROUND_SECONDS = 7_200
_SAMPLES = 300
_NOTES = 5
_CURVE_COLOURS = ("curve-1", "curve-2", "curve-3", "curve-4")


@dataclass(frozen=True)
class JobCharts:
    until: float
    timeline: Markup
    goodput: Markup
    # Colours and names.
    goodput_legend: list[tuple[str, str]]
    step_time: Markup
    ranks: Markup


@dataclass(frozen=True)
class JobView:
    snapshot: JobSnapshot
    advice: list[Advice]
    charts: JobCharts | None
    outages: list[Outage]
    # When it stopped and for how long, if it is down, failed or stalled.
    halted: tuple[float, float] | None
    # Then the snapshot is the period's.
    period: Period | None


def job_view(
    snapshot: JobSnapshot, ledger: Ledger | None, now: float = 0, period: Period | None = None
) -> JobView:
    """`now` is how far the pipeline has come. A job that was given up on has an older snapshot."""
    samples = ledger.curves(snapshot.windows, _SAMPLES, *period or Period()) if ledger else []
    halted = None
    if snapshot.state in HALTED:
        until = snapshot.as_of if is_ticking(snapshot) else max(now, snapshot.as_of)
        halted = stopped_at(snapshot), until - stopped_at(snapshot)
    charts = _charts(snapshot, ledger, samples, period) if ledger and samples else None
    advice = advise(snapshot, period)
    return JobView(snapshot, advice, charts, outages_of(snapshot), halted, period)


def _charts(
    snapshot: JobSnapshot, ledger: Ledger, samples: Sequence[Sample], period: Period | None
) -> JobCharts:
    span = (samples[0].start, samples[-1].end)
    # A window as long as the run would only hide the run's curve.
    sizes = [
        size
        for size in sorted(snapshot.windows)
        if size < span[1] - min(span[0], snapshot.started_at)
    ]
    sizes = [size for size in sizes if goodput_of(snapshot.cumulative) is not None]
    colours = dict(zip(sizes, cycle(_CURVE_COLOURS), strict=False))
    curves = [
        Curve(colour, [(each.end, _goodput(each.windows.get(size))) for each in samples])
        for size, colour in colours.items()
    ]
    # The run before a period was replayed only in part.
    if period is None and goodput_of(snapshot.cumulative) is not None:
        curves.append(Curve("text", [(each.end, _goodput(each.cumulative)) for each in samples]))
    step_times = [(each.end, each.stretch.step_seconds or None) for each in samples]
    since_ms, until_ms = (1_000 * seconds for seconds in span)
    ranks = [c for c in ledger.rank_picture() if since_ms <= c.end_ms and c.start_ms < until_ms]
    return JobCharts(
        until=span[1],
        timeline=stacked_chart(
            list(map(_column, samples)),
            "Time by cause",
            "{:.0f}%".format,
            100,
            _notes(snapshot, span),
        ),
        goodput=line_chart(curves, span, "Goodput over time", "{:.0f}%".format, top=100),
        goodput_legend=[
            *((colour, f"Last {format_window(size)}") for size, colour in colours.items()),
            ("text", "Whole run"),
        ],
        step_time=line_chart([Curve("curve-1", step_times)], span, "Step time", format_duration),
        ranks=rank_chart(ranks, span),
    )


def _goodput(figures: Figures | None) -> float | None:
    return figures.goodput_percent if figures and figures.elapsed_seconds else None


def _column(sample: Sample) -> Column:
    stretch, scale = sample.stretch, 100 / (sample.end - sample.start)
    parts = [("productive", stretch.productive_seconds * scale)]
    parts += [
        (known_cause(cause), seconds * scale)
        for cause, seconds in sorted(stretch.badput_seconds.items())
    ]
    parts.append(("line", stretch.paused_seconds * scale))
    lines = [f"{format_time(sample.start)} UTC", f"Productive {parts[0][1]:.0f}%"]
    lines += [
        f"{in_words(cause)} {format_duration(stretch.badput_seconds[cause])}"
        for cause in largest_first(stretch)[:3]
    ]
    if stretch.paused_seconds:
        lines.append(f"Paused {format_duration(stretch.paused_seconds)}")
    return Column(sample.start, sample.end, [part for part in parts if part[1]], "\n".join(lines))


def _notes(snapshot: JobSnapshot, span: tuple[float, float]) -> list[tuple[float, str]]:
    """The costliest outage first, since a narrow chart has room for only one or two."""
    notes = []
    if snapshot.state in HALTED and span[0] <= stopped_at(snapshot) < span[1]:
        notes.append((span[1] - stopped_at(snapshot), stopped_at(snapshot), "no step since"))
    for outage in outages_of(snapshot):
        record = outage.first
        if record.at > span[1] or outage.restarted_at < span[0]:
            continue
        lost = f"{format_duration(record.seconds_lost)} lost, " if record.seconds_lost else ""
        why = f"{reason_in_words(record.reason)}: " if is_explained(record) else ""
        text = f"{why}{lost}{format_duration(outage.seconds_down)} down"
        notes.append((record.seconds_lost + outage.seconds_down, max(record.at, span[0]), text))
    return [(at, text) for _, at, text in sorted(notes, reverse=True)[:_NOTES]]
