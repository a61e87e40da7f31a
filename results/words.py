"""Figures as tables and pages show them."""

from goodstream.protos.causes import Cause
from goodstream.protos.snapshot_pb2 import Figures

_CAUSES = {cause.value: cause for cause in Cause}


def in_words(cause: str) -> str:
    """A newer pipeline may know more causes than this reader."""
    return _CAUSES[cause].words if cause in _CAUSES else cause


def known_cause(cause: str) -> Cause:
    """A cause that this reader does not know is drawn as Other."""
    return _CAUSES.get(cause, Cause.OTHER)


def largest_first(figures: Figures) -> list[str]:
    return sorted(figures.badput_seconds, key=lambda cause: (-figures.badput_seconds[cause], cause))


def format_goodput(figures: Figures | None) -> str:
    return f"{figures.goodput_percent:.1f}%" if figures and figures.elapsed_seconds else "-"
