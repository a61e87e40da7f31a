"""What readers share. A reader takes a file piece by piece, and gives `(job, event)` pairs.

It gives only events that `validate` would pass, and has no accounting rules of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field


class LogError(Exception):
    """A log cannot be read. The message names the file, and the line if there is one."""


@dataclass
class Notes:
    """Where readers say what they passed over or assumed."""

    warn: Callable[[str], None]
    # Entries that are no goodput events.
    skipped: int = 0
    _said: set[str] = field(default_factory=set)

    def warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.warn(message)
