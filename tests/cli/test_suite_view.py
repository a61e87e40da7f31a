from rich.console import Console

from goodstream.cli.views.suite import suites_table
from goodstream.protos.suite_pb2 import SuiteFigures, SuiteSnapshot


def test_each_window_is_a_row_and_the_flavor_stays_text():
    day = SuiteFigures(
        runs=3, last_seconds=200, mean_seconds=210, median_seconds=220, p95_seconds=230
    )
    windows = {86_400: day, 3_600: SuiteFigures(incomplete_runs=1)}
    console = Console(width=120, record=True)

    console.print(suites_table([SuiteSnapshot(flavor="[red]unit", windows=windows)]))

    text = " ".join(console.export_text().replace("│", " ").split())
    assert "[red]unit 1h 0 (+1) - - - - 1d 3 3m 20s 3m 30s 3m 40s 3m 50s" in text
    assert "incomplete runs" in text
