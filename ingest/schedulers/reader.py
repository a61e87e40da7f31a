"""What the readers of schedulers' files share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from goodstream.accounting.allocations.store import Allocation, until_of
from goodstream.common.validate import check_allocation


class SchedulerLog(ABC):
    """Gives each allocation to `keep`. Raises LogError at the first that is broken.

    Attributes:
        name: the file's, for messages.
        first, last: the oldest and the newest time in it.
        lacks_zone: some of its times were read as UTC for want of a zone.
        spans_a_change: daylight saving may have changed during one such allocation.
    """

    def __init__(
        self, name: str, keep: Callable[[Allocation], None], warn: Callable[[str], None]
    ) -> None:
        self.name, self._keep, self._warn = name, keep, warn
        self.first = self.last = 0
        self.lacks_zone = self.spans_a_change = False
        self._going_on: list[Allocation] = []

    @abstractmethod
    def feed(self, text: str, is_last: bool) -> None: ...

    def finish(self, now: int = 0) -> int:
        """Gives what had not ended, as lasting until the newest time, and says how many."""
        self.feed("", is_last=True)
        going_on, self._going_on = self._going_on, []
        for each in going_on:
            each.seen = max(self.last, now)
            self._keep(each)
        return len(going_on)

    def _take(self, allocations: Iterable[Allocation]) -> None:
        """Raises ValueError."""
        for each in allocations:
            check_allocation(each)
            self.first = min(self.first or each.submitted, each.submitted)
            self.last = max(self.last, until_of(each))
            if each.ended:
                self._keep(each)
            else:
                self._going_on.append(each)
