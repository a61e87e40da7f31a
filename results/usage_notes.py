"""What the history lacks or only estimates, in words."""

import math
import time
from collections.abc import Iterator, Sequence

from goodstream.protos.formatting import format_time
from goodstream.protos.periods import Period
from goodstream.results.usage import LABEL, JobDay


def history_in_words(begins: float | None) -> str:
    if begins is None:
        return "The bucket has no history yet. It comes within five minutes of a job's next tick."
    return f"The bucket's history begins at {format_time(begins)} UTC."


def archive_in_words(first_day: str | None) -> str:
    if first_day is None:
        return "Events reach the archive within five minutes of a job's next tick."
    return f"The oldest events in the archive are of {first_day}."


def usage_notes(
    days: Sequence[JobDay], period: Period, begins: float | None, by: str, is_bucket: bool
) -> Iterator[str]:
    """What a reader of a period's usage should know."""
    if is_bucket and (begins is None or period.since < begins):
        yield history_in_words(begins)
    if not days:
        yield "No job ran in this period."
    elif _divides_an_hour(period):
        yield "These are estimates: an hour that the period divides counts in proportion."
    if without_chips := {each.job for each in days if each.usage.lacks_chips}:
        yield (
            "A job that gives no goodput_chips counts as one chip. That goes for "
            + min(without_chips)
            + (f" and {len(without_chips) - 1:,} more." if len(without_chips) > 1 else ".")
        )
    keys = sorted({key for each in days for key in each.labels})
    if days and by.startswith(LABEL) and by.removeprefix(LABEL) not in keys:
        yield f"No job has that label. The labels are: {', '.join(keys) or 'none'}."


def _divides_an_hour(period: Period) -> bool:
    """In a period of more than a day, one hour hardly matters."""
    is_short = min(period.until, time.time()) - period.since <= 86_400
    return is_short and any(edge % 3_600 for edge in period if edge < math.inf)
