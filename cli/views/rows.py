"""Rows of figures, for a program or a spreadsheet."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from io import TextIOWrapper
from typing import Annotated, TextIO

import typer

from goodstream.analysis.usage import Row
from goodstream.cli.errors import UsageError
from goodstream.common.formatting import printable

AsJson = Annotated[bool, typer.Option("--json", help="One object a line, one a row.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="The same, for a spreadsheet.")]

# A spreadsheet takes a cell that starts so for a formula, a number or a date.
_NOT_TEXT = tuple("=+-@.'0123456789")
_TIMES = ("time", "day", "week")


def check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UsageError("give either --json or --csv")


def print_json(rows: Iterable[Row]) -> None:
    sys.stdout.writelines(f"{json.dumps(row)}\n" for row in rows)


def print_csv(columns: Sequence[str], rows: Iterable[Row], times: Sequence[str] = ()) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    write_csv(sys.stdout, columns, rows, times)


def write_csv(
    file: TextIO, columns: Sequence[str], rows: Iterable[Row], times: Sequence[str]
) -> None:
    """`times` are further columns that hold our own dates, and no user's text."""
    csv.writer(file, lineterminator="\n").writerow(map(printable, columns))
    # A sheet may split at semicolons, tabs or spaces too, so every name is quoted.
    writer = csv.DictWriter(file, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        for column, value in row.items():
            if isinstance(value, str) and column not in (*_TIMES, *times):
                text = printable(value)
                row[column] = f"'{text}" if text.lstrip().startswith(_NOT_TEXT) else text
        writer.writerow(row)
