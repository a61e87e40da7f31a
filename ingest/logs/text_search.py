"""Finds the lines of a format's rows in a block of text, without a look at each line."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate, repeat
from operator import itemgetter

from goodstream.ingest.logs.text_formats import FORMATS, Row, Says, TextFormat

# A user's pattern sees so much of each line.
_MAX_MATCH_CHARS = 10_000
# Between two steps of one attempt, nothing else is looked for.
_RECURRING = {
    Says.SAVED,
    Says.SAVE_START,
    Says.SAVE_END,
    Says.EVALUATED,
    Says.EVAL_START,
    Says.EVAL_END,
    Says.NOTICE,
}

# Where in the text a row's key is, and where its match ends.
Hit = tuple[int, int, Row, re.Match[str]]


def format_of(text: str, given: TextFormat | None) -> TextFormat | None:
    """The one that has lines in the text. Steps are surer than a start."""
    if given:
        return given if any(_search_each_line(given.step, text)) else None
    with_steps = (each for each in FORMATS if any(_find([each.step], text)))
    with_start = (each for each in FORMATS if any(_find(_rows(each, {Says.START}), text)))
    return next(with_steps, None) or next(with_start, None)


def hits_in(text: str, text_format: TextFormat) -> list[Hit]:
    """In the order of the text."""
    step = text_format.step
    steps = list(_find([step], text) if step.key else _search_each_line(step, text))
    if not steps or any(_find(_rows(text_format, {Says.START}), text)):
        others = list(_find(text_format.others, text))
    else:
        first, last = steps[0][0], steps[-1][1]
        others = [
            *_find(text_format.others, text, 0, first),
            *_find(_rows(text_format, _RECURRING), text, first, last),
            *_find(text_format.others, text, last),
        ]
    return sorted(steps + others, key=itemgetter(0)) if others else steps


def _rows(text_format: TextFormat, wanted: set[Says]) -> list[Row]:
    return [row for row in text_format.others if row.says in wanted]


def _find(rows: Iterable[Row], text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Hit]:
    for row in rows:
        if (first := text.find(row.key, start, end)) >= 0:
            for match in row.pattern.finditer(text, first, end):
                yield match.start(), match.end(), row, match


def _search_each_line(row: Row, text: str) -> Iterator[Hit]:
    """For a user's pattern, which has no key."""
    lines = text.split("\n")
    matches = map(row.pattern.search, lines, repeat(0), repeat(_MAX_MATCH_CHARS))
    for index, (match, chars) in enumerate(zip(matches, accumulate(map(len, lines)), strict=True)):
        if match:
            yield chars + index - len(lines[index]), chars + index, row, match
