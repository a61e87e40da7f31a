"""Messages that Slack, Google Chat and Mattermost show alike."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from goodstream.common.formatting import printable

# Longer messages than about 4,000 characters may be split or refused.
_DETAIL_CHARS = 2_500
_MESSAGE_CHARS = 3_700
_LITERAL_CHARS = 300
# The services share no way to escape these, so look-alikes stand in for them.
_LOOK_ALIKES = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "`": "'",
    }
)
_INSIDE_A_LINK = re.compile(r"(?<=:)(?=//)|(?<=\bwww)(?=\.)", re.IGNORECASE)


@dataclass(frozen=True)
class Notification:
    """One line of a message.

    Attributes:
        headline: Who and what, which is all that a long digest has room for.
        stopped_at: When the job stopped, if that is what it tells.
    """

    headline: str
    details: str = ""
    stopped_at: float | None = None


def literal(user_text: str) -> str:
    """A code span that the text cannot leave, and in which it mentions nobody."""
    text = _INSIDE_A_LINK.sub("\N{ZERO WIDTH SPACE}", printable(user_text).translate(_LOOK_ALIKES))
    if len(text) > _LITERAL_CHARS:
        text = f"{text[: _LITERAL_CHARS - 1]}…"
    return f"`{text}`"


def message_of(notifications: Sequence[Notification]) -> str:
    """Several make a digest, in which the first get their details and the last may get no line."""
    lines = []
    if len(notifications) > 1:
        count = sum(each.stopped_at is not None for each in notifications)
        stopped = f", and {count} {'job' if count == 1 else 'jobs'} stopped" if count else ""
        lines.append(f"goodstream has {len(notifications)} updates{stopped}:")
    for index, each in enumerate(notifications):
        used = sum(len(line) + 1 for line in lines)
        line = f"{each.headline} {each.details}".strip()
        if used + len(line) > _DETAIL_CHARS:
            line = each.headline
        if used + len(line) > _MESSAGE_CHARS:
            left = len(notifications) - index
            lines.append(f"And {left} more. `goodstream status` lists every job.")
            break
        lines.append(line)
    return "\n".join(lines)
