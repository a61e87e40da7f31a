"""Users' names, as we print them."""

from rich.text import Text

from goodstream.common.formatting import printable


def literal(user_text: str) -> Text:
    """Text in which neither markup nor terminal control codes have any effect."""
    return Text(printable(user_text))
