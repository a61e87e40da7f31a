"""Finds the lines of a format's rules in a block of text, without a look at each line."""

import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, repeat
from operator import itemgetter

from goodstream.ingest.logs.text.formats import FORMATS, Kind, Rule, TextFormat
from goodstream.ingest.logs.times import STAMP, Stamp

# A user's pattern sees so much of each line.
_MAX_MATCH_CHARS = 10_000
# How far before a key its line's time may stand.
_PREFIX_CHARS = 300
# Between two steps of one attempt, nothing else is looked for.
_RECURRING = {
    Kind.SAVED,
    Kind.SAVE_START,
    Kind.SAVE_END,
    Kind.EVALUATED,
    Kind.EVAL_START,
    Kind.EVAL_END,
    Kind.NOTICE,
}

# Where in the text a rule's key is, and where its match ends.
Hit = tuple[int, int, Rule, re.Match[str]]
TakeMany = Callable[[Sequence[re.Match[str]]], int]


def _take_none(steps: Sequence[re.Match[str]]) -> int:
    return 0


def format_of(text: str, given: TextFormat | None) -> TextFormat | None:
    """The one that has lines in the text. Steps are surer than a start."""
    if given:
        return given if any(_search_each_line(given.step, text)) else None
    with_steps = (each for each in FORMATS if any(_find([each.step], text)))
    with_start = (each for each in FORMATS if any(_find(_rules(each, {Kind.START}), text)))
    return next(with_steps, None) or next(with_start, None)


def hits_in(text: str, text_format: TextFormat, take_many: TakeMany = _take_none) -> Iterator[Hit]:
    """In the order of the text.

    `take_many` is offered the steps that lie between other hits, when their turn has come. It
    returns how many of the first ones it has taken, and those are left out.
    """
    rule = text_format.step
    if not rule.key:
        yield from _in_order([*_search_each_line(rule, text), *_find(text_format.others, text)])
        return
    steps = list(rule.pattern.finditer(text))
    done = 0
    for other in *_in_order(_others(text, text_format, steps)), None:
        until = bisect_right(steps, other[0], key=re.Match.start) if other else len(steps)
        for match in steps[done + take_many(steps[done:until]) : until]:
            yield match.start(), match.end(), rule, match
        done = until
        if other:
            yield other


def line_start(text: str, position: int) -> int:
    earliest = position - _PREFIX_CHARS if position > _PREFIX_CHARS else 0
    return text.rfind("\n", earliest, position) + 1 or earliest


def stamp_before(text: str, position: int) -> Stamp | None:
    """The first in its line."""
    return STAMP.search(text, line_start(text, position), position)


def _others(text: str, text_format: TextFormat, steps: Sequence[re.Match[str]]) -> Iterable[Hit]:
    if not steps or any(_find(_rules(text_format, {Kind.START}), text)):
        return _find(text_format.others, text)
    first, last = steps[0].start(), steps[-1].end()
    return [
        *_find(text_format.others, text, 0, first),
        *_find(_rules(text_format, _RECURRING), text, first, last),
        *_find(text_format.others, text, last),
    ]


def _in_order(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=itemgetter(0))


def _rules(text_format: TextFormat, wanted: set[Kind]) -> list[Rule]:
    return [rule for rule in text_format.others if rule.kind in wanted]


def _find(
    rules: Iterable[Rule], text: str, start: int = 0, end: int = sys.maxsize
) -> Iterator[Hit]:
    """Each rule's from the last to the first, since `rfind` is much faster than `find`."""
    for rule in rules:
        position = end
        while (position := text.rfind(rule.key, start, position)) >= 0:
            if match := rule.pattern.match(text, position, end):
                yield match.start(), match.end(), rule, match


def _search_each_line(rule: Rule, text: str) -> Iterator[Hit]:
    """For a user's pattern, which has no key."""
    lines = text.split("\n")
    matches = map(rule.pattern.search, lines, repeat(0), repeat(_MAX_MATCH_CHARS))
    for index, (match, chars) in enumerate(zip(matches, accumulate(map(len, lines)), strict=True)):
        if match:
            yield chars + index - len(lines[index]), chars + index, rule, match
