"""Durations, times and users' text, as messages and pages show them."""

import time
import unicodedata

from goodstream.protos.limits import MAX_NAME_CHARS, MAX_TIME_SECONDS

SECONDS_BY_UNIT = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def format_window(seconds: int) -> str:
    """In the largest unit that divides it: 90s, 30m, 36h, 5d."""
    unit, size = next(item for item in SECONDS_BY_UNIT.items() if seconds % item[1] == 0)
    return f"{seconds // size}{unit}"


def format_duration(seconds: float) -> str:
    """Rounded to its two largest units: 0.25s, 12.5s, 3m 20s, 4d 8h."""
    if seconds < 59.95:
        return f"{seconds:.3g}s" if seconds >= 1 else f"{round(seconds, 3):g}s"
    large, small = (
        ("m", "s") if seconds < 3_599.5 else ("h", "m") if seconds < 86_370 else ("d", "h")
    )
    size = SECONDS_BY_UNIT[small]
    whole, rest = divmod(round(seconds / size), SECONDS_BY_UNIT[large] // size)
    return f"{whole}{large} {rest}{small}" if rest else f"{whole}{large}"


def format_time(seconds: float) -> str:
    """In UTC."""
    if not abs(seconds) <= 2 * MAX_TIME_SECONDS:
        return "an impossible time"
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def has_control_characters(user_text: str) -> bool:
    """Whether it has anything that is not shown, other than spaces and joiners."""
    return not all(c.isprintable() or _is_spacing(c) for c in user_text)


def _is_spacing(character: str) -> bool:
    """Python calls these unprintable, but names have them: no-break spaces, and joined emoji."""
    is_tag = "\U000e0020" <= character <= "\U000e007f"
    return character in "\u200c\u200d" or is_tag or unicodedata.category(character) == "Zs"


def printable(user_text: str) -> str:
    """One line with no terminal control codes, and none of GitHub's older log commands."""
    text = "".join(c if c.isprintable() or _is_spacing(c) else ascii(c)[1:-1] for c in user_text)
    return text.replace("##[", "## [")


def as_name(text: str) -> str:
    """A name that a framework, a folder or a command line gave, made fit to be a setting."""
    return printable(text).strip()[:MAX_NAME_CHARS]


def cut_name(text: str) -> str:
    """As much of it as an event can hold, with nothing else changed."""
    return text[:MAX_NAME_CHARS].encode(errors="replace").decode()
