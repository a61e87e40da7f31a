"""Arguments that several commands take: the bucket, times and durations."""

import re
from typing import Annotated

import typer

from goodstream.analysis.prices import Prices
from goodstream.cli.errors import UsageError, blaming
from goodstream.common import periods
from goodstream.common.formatting import SECONDS_BY_UNIT, format_window
from goodstream.common.validate import check_labels
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS, MAX_TIME_SECONDS, MAX_WINDOWS
from goodstream.storage.bucket import BUCKET_VARIABLE

DEFAULT_WINDOWS = ",".join(map(format_window, DEFAULT_WINDOWS_SECONDS))

DESTINATION_VARIABLES = ["GOODSTREAM_DESTINATION", "M_GOODPUT_DESTINATION"]
TIME_HELP = "RFC 3339, a date in UTC, an age like 30d, or epoch seconds."
BUCKET_HELP = "The pipeline's gs://bucket or folder."
BucketOption = Annotated[str, typer.Option(metavar="B", envvar=BUCKET_VARIABLE, help=BUCKET_HELP)]

PriceOption = Annotated[
    list[str] | None,
    typer.Option(
        "--price",
        metavar="[TYPE=]DOLLARS",
        help="Of a chip-hour, on one type of accelerator or on all others. It may be repeated.",
    ),
]

_NUMBER = r"\d+(?:\.\d+)?"


def parse_time(text: str, flag: str) -> float:
    with blaming(flag):
        return periods.parse_time(text)


def parse_as_of(text: str | None) -> float | None:
    return None if text is None else parse_time(text, "--as-of")


def parse_prices(texts: list[str] | None) -> Prices:
    with blaming("--price"):
        return Prices(texts or ())


def parse_labels(texts: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or ()]
    with blaming("--label"):
        if not all(is_pair for _, is_pair, _ in pairs):
            raise ValueError("write each as KEY=VALUE")
        return check_labels({key.strip(): value.strip() for key, _, value in pairs})


def check_percent(percent: float, flag: str) -> None:
    if not 0 <= percent <= 100:
        raise UsageError(f"{flag}: {percent:g} is not a percentage from 0 to 100")


def parse_window(text: str, flag: str) -> int:
    """Whole seconds, from 90, 90s, 30m, 1.5h or 5d."""
    match = re.fullmatch(rf"({_NUMBER})\s*([dhms]?)", text.strip().lower())
    seconds = float(match[1]) * SECONDS_BY_UNIT[match[2] or "s"] if match else 0
    if not 1 <= seconds <= MAX_TIME_SECONDS:
        raise UsageError(f"{flag}: {text!r} is not a positive duration like 90s, 30m, 1h or 5d")
    return round(seconds)


def parse_windows(text: str, flag: str = "--windows") -> tuple[int, ...]:
    """A comma-separated list of windows, shortest first."""
    windows = sorted({parse_window(part, flag) for part in text.split(",")})
    if len(windows) > MAX_WINDOWS:
        raise UsageError(f"{flag}: at most {MAX_WINDOWS} windows")
    return tuple(windows)
