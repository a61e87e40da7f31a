"""Usage and failures in the terminal."""

from collections.abc import Callable, Sequence

from rich.console import Console

from goodstream.analysis.grouping import KEYS_OF_TIME, Keys
from goodstream.analysis.hosts import HostRow
from goodstream.analysis.usage import Row, Usage
from goodstream.analysis.words import (
    HOSTS_IN_WORDS,
    UPPER_BOUND_WORDS,
    format_dollars,
    format_goodput,
    format_hours,
    format_mean,
    format_straggling,
    format_usage,
    key_in_words,
    reason_in_words,
    reliability,
)
from goodstream.cli.views.table import Table
from goodstream.cli.views.text import literal
from goodstream.common.formatting import printable

# `--json` and `--csv` have all.
MOST_ROWS = 200
_MORE = f"Only {MOST_ROWS} rows are shown. --csv has all."


def print_usage(title: str, table: Table, total: Usage, has_prices: bool) -> None:
    figures = ". ".join(f"{name}: {figure}" for name, figure in reliability(total, has_prices))
    Console().print(title, table, f"{figures}.")


def usage_table(groups: Sequence[Usage], total: Usage, keys: Keys, has_prices: bool) -> Table:
    columns: dict[str, Callable[[Usage], str]] = {
        total.unit.capitalize(): lambda group: format_usage(group, "total"),
        "Lost": lambda group: format_usage(group, "lost"),
        "Goodput": format_goodput,
    }
    if total.queued_hours:
        columns["Hours queued"] = lambda group: format_hours(group.queued_hours)
    if total.interruptions:
        columns["Interruptions"] = lambda group: f"{len(group.interruptions):,}"
    if "host" in keys and total.has_stragglers:
        columns["Straggling"] = format_straggling
    if has_prices:
        columns["Cost"] = lambda group: format_dollars(group.costs[0])
    table = Table(printable(", ".join(keys)), *columns)
    for group in groups[:MOST_ROWS]:
        cells = {heading: cell(group) for heading, cell in columns.items()}
        if KEYS_OF_TIME.intersection(keys):
            # That is a part of the time, with no goodput of its own.
            cells["Goodput"] = ""
        table.add_row(literal(key_in_words(group, keys)), *cells.values())
    table.add_row(total.group, *(cell(total) for cell in columns.values()), style="bold")
    notes = [UPPER_BOUND_WORDS] * total.goodput_is_upper_bound + [_MORE] * bool(groups[MOST_ROWS:])
    table.caption = " ".join(notes)
    return table


def hosts_table(hosts: Sequence[HostRow], total: Usage) -> Table:
    unit = total.unit.capitalize()
    table = Table("Host", unit, "Interruptions", "Hardware", "Suspected", "Expected", "Straggling")
    for host in hosts[:MOST_ROWS]:
        table.add_row(
            literal(host.usage.group + (" (!)" if host.fails_too_often else "")),
            format_usage(host.usage, "total"),
            *(f"{n:,}" for n in (len(host.usage.interruptions), host.failures, host.suspected)),
            "-" if host.expected is None else f"{host.expected:.1f}",
            format_straggling(host.usage),
        )
    table.caption = f"{HOSTS_IN_WORDS} {_MORE if hosts[MOST_ROWS:] else ''}"
    return table


def print_failures(rows: Sequence[Row]) -> None:
    headings = "Time (UTC)", "Job", "Reason", "Host", "Chip-hours lost", "Recovery"
    has_costs = any(row["cost"] is not None for row in rows)
    table = Table(*headings, *["Cost"] * has_costs, left=range(4))
    for row in rows[-MOST_ROWS:]:
        lost, cost, recovery = row["lost_chip_hours"], row["cost"], row["hours_to_recover"]
        table.add_row(
            str(row["time"]).replace("T", " ").removesuffix("Z"),
            literal(str(row["job"])),
            literal(reason_in_words(str(row["reason"]))),
            literal(str(row["host"] or "-")),
            "-" if lost is None else format_hours(float(lost)),
            format_mean(None if recovery is None else float(recovery)),
            *[format_dollars(None if cost is None else float(cost))] * has_costs,
        )
    table.caption = _MORE if rows[MOST_ROWS:] else ""
    Console().print(table)
