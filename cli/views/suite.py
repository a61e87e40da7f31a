"""Test durations in the terminal."""

from collections.abc import Sequence

from rich.console import RenderableType

from goodstream.cli.views.table import Table
from goodstream.cli.views.text import literal
from goodstream.common.formatting import format_duration, format_window
from goodstream.protos.suite_pb2 import SuiteFigures, SuiteSnapshot


def suites_table(snapshots: Sequence[SuiteSnapshot]) -> RenderableType:
    """A row for each flavor and window."""
    table = Table("Flavor", "Window", "Runs", "Last", "Mean", "Median", "p95")
    table.title = "Test suites on main"
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.flavor):
        for row, (window, figures) in enumerate(sorted(snapshot.windows.items())):
            flavor = literal(snapshot.flavor if row == 0 else "")
            table.add_row(flavor, format_window(window), *_cells(figures))
    if any(figures.incomplete_runs for each in snapshots for figures in each.windows.values()):
        table.caption = "(+n): incomplete runs, which the durations leave out"
    return table


def _cells(figures: SuiteFigures) -> list[str]:
    incomplete = f" (+{figures.incomplete_runs})" if figures.incomplete_runs else ""
    durations = (
        figures.last_seconds,
        figures.mean_seconds,
        figures.median_seconds,
        figures.p95_seconds,
    )
    return [
        f"{figures.runs}{incomplete}",
        *(format_duration(seconds) if figures.runs else "-" for seconds in durations),
    ]
