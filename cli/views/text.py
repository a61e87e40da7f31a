"""Users' names and tables, as we print them."""

from rich import box
from rich.table import Table
from rich.text import Text

from goodstream.common.formatting import printable


def literal(user_text: str) -> Text:
    """Text in which neither markup nor terminal control codes have any effect."""
    return Text(printable(user_text))


def table_of(first: str, *others: str) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, title_justify="left", caption_justify="left", collapse_padding=True
    )
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table
