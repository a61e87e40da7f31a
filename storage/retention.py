"""How long the bucket keeps what. In a number of days, zero is for ever."""

import time

from goodstream.protos.limits import DEFAULT_ARCHIVE_DAYS
from goodstream.storage import layout

# What is kept only for repairs. Rejects can hold events, so they last as long as a usual archive.
EXPIRING = (layout.REJECTS, layout.REPLACED, layout.REMOVED)
EXPIRY_DAYS = DEFAULT_ARCHIVE_DAYS

CONSENT = "Add --delete-older if you mean that, or leave the flag out"


def is_shorter(days: int, than_days: int) -> bool:
    return days != 0 and (than_days == 0 or days < than_days)


def oldest_kept(days: int, now_seconds: float | None = None) -> str:
    """That day. It sorts as `layout.day_in` does."""
    return layout.day_of(max((now_seconds or time.time()) - days * 86_400, 0))


def how_long(days: int) -> str:
    return "for ever" if not days else "for 1 day" if days == 1 else f"for {days} days"


def shortening(flag: str, what: str, days: int, kept_days: int) -> str:
    return (
        f"{flag} {days} would delete all {what} from before {oldest_kept(days)}, "
        f"which are now kept {how_long(kept_days)}"
    )
