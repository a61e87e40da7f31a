"""Where a page's links lead: to other live pages, or to places in one file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

from goodstream.common.formatting import format_time

_PERIOD = ("since", "until")


@dataclass(frozen=True)
class Links:
    # The live page's own, without the leading slash. None in a file.
    path: str | None = None
    query: Mapping[str, str] = field(default_factory=dict)
    # In a file, by job.
    anchors: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        return self.path is not None

    @property
    def has_period(self) -> bool:
        return any(self.query.get(name) for name in _PERIOD)

    def page(self, path: str, **changes: str | None) -> str:
        """It keeps the period. None takes a parameter out."""
        kept = {name: self.query.get(name) for name in _PERIOD}
        query = urlencode({name: value for name, value in (kept | changes).items() if value})
        return f"./{path}?{query}" if query else f"./{path}"

    def here(self, **changes: str | None) -> str:
        return self.page(self.path or "", **{**self.query, **changes})

    def job(self, name: str) -> str | None:
        return self.page("job", name=name) if self.is_live else self.anchors.get(name)

    def test(self, flavor: str, test: str) -> str | None:
        return f"./ci?{urlencode({'flavor': flavor, 'test': test})}" if self.is_live else None

    def job_between(self, name: str, since: float, until: float) -> str | None:
        if not self.is_live:
            return None
        return self.page("job", name=name, since=_moment(since), until=_moment(math.ceil(until)))


def _moment(seconds: float) -> str:
    return format_time(max(seconds, 0)).replace(" ", "T")
