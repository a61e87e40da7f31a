"""A table that fits the terminal without cutting a name or a figure in two.

Rich's own tables squeeze every column and fold its cells, which leaves a row in pieces.
"""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

_GAP = 2
_NARROWEST = 4


class _Row(NamedTuple):
    cells: list[Text]
    style: str
    note: Text | None


class _Column(NamedTuple):
    place: int
    width: int


class Table:
    """If it is too wide, its headings wrap. Then its widest cells get a line of their own.

    Args:
        left: the places of the columns that hold words. The others are aligned to the right.
        optional: the places of columns to leave out, in this order, if that makes it fit.
    """

    def __init__(
        self, *headings: str, left: Sequence[int] = (0,), optional: Sequence[int] = ()
    ) -> None:
        self._headings, self._left, self._optional = headings, left, optional
        self._rows: list[_Row] = []
        self.title = self.caption = ""

    def add_row(self, *cells: Text | str, style: str = "", note: Text | None = None) -> None:
        """The note goes below the second cell. No cell has markup, or more than one line."""
        texts = [Text(cell) if isinstance(cell, str) else cell for cell in cells]
        texts += [Text()] * (len(self._headings) - len(texts))
        self._rows.append(_Row(texts, style, note))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.max_width
        columns = self._fitted(room)
        yield Text()
        if self.title:
            yield Text(self.title, "italic")
        for cells in self._heading_rows(columns):
            yield from self._lines(cells, columns, room, "bold")
        yield Text("─" * _width_of(columns))
        for row in self._rows:
            cells = [row.cells[each.place] for each in columns]
            yield from self._lines(cells, columns, room, row.style)
            if row.note:
                indent = min(columns[0].width + _GAP, room - row.note.cell_len)
                yield Text.assemble(" " * indent, row.note)
        yield Text()
        shown = {each.place for each in columns}
        hidden = [self._headings[place] for place in sorted({*self._optional} - shown)]
        notes = [self.caption, f"A wider terminal adds {' and '.join(hidden)}." * bool(hidden)]
        if caption := " ".join(filter(None, notes)):
            yield Text(caption, "dim")

    def _fitted(self, room: int) -> list[_Column]:
        whole, wrapped = [], []
        for place, heading in enumerate(self._headings):
            cells = max((row.cells[place].cell_len for row in self._rows), default=0)
            word = max((Text(each).cell_len for each in heading.split()), default=0)
            whole.append(_Column(place, max(cells, Text(heading).cell_len)))
            wrapped.append(_Column(place, max(cells, word)))
        for count in range(len(self._optional) + 1):
            kept = [each for each in wrapped if each.place not in self._optional[:count]]
            if _width_of(kept) <= room:
                for index, (place, width) in enumerate(kept):
                    if _width_of(kept) + whole[place].width - width <= room:
                        kept[index] = whole[place]
                return kept
        for place, width in sorted(wrapped, key=lambda each: -each.width):
            excess = max(_width_of(wrapped) - room, 0)
            wrapped[place] = _Column(place, max(width - excess, min(width, _NARROWEST)))
        return wrapped

    def _heading_rows(self, columns: list[_Column]) -> Iterator[list[Text]]:
        """The headings all end on the last line."""
        bottom_up = [_wrap(self._headings[each.place], each.width)[::-1] for each in columns]
        for words in reversed(list(zip_longest(*bottom_up, fillvalue=""))):
            yield [Text(each) for each in words]

    def _lines(
        self, cells: list[Text], columns: list[_Column], room: int, style: str
    ) -> Iterator[Text]:
        """A cell whose place is taken by a long one before it goes on the next line."""
        line, column_start = Text(style=style), 0
        for cell, (place, width) in zip(cells, columns, strict=True):
            length, free_from = cell.cell_len, line.cell_len + _GAP if line else 0
            start = column_start if place in self._left else column_start + width - length
            start, column_start = max(min(start, room - length), 0), column_start + width + _GAP
            if not length:
                continue
            if length > width and free_from + length <= room:
                start = max(start, free_from)
            if start < free_from:
                yield line
                line = Text(style=style)
            line.append(" " * (start - line.cell_len)).append_text(cell)
        yield line


def _wrap(heading: str, width: int) -> list[str]:
    return textwrap.wrap(heading, max(width, 1), break_long_words=False, break_on_hyphens=False)


def _width_of(columns: Sequence[_Column]) -> int:
    return sum(each.width + _GAP for each in columns) - _GAP
