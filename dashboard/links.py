"""Where a page's links lead: to other live pages, or to places in one file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import urlencode

from goodstream.analysis.grouping import Filters, can_combine, is_key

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

    @property
    def filters(self) -> Filters:
        return {key: value for key, value in self.query.items() if is_key(key)}

    def since(self, age: str) -> "Links":
        """For a part of the page that has a period of its own."""
        return Links(self.path, {"since": age}, self.anchors)

    def page(self, path: str, /, **changes: str | None) -> str:
        """It keeps the period. None takes a parameter out."""
        kept = {name: self.query.get(name) for name in _PERIOD}
        query = urlencode({name: value for name, value in (kept | changes).items() if value})
        return f"./{path}?{query}" if query else f"./{path}"

    def here(self, /, **changes: str | None) -> str:
        return self.page(self.path or "", **{**self.query, **changes})

    def usage(self, filters: Filters, by: str | None = None) -> str | None:
        """The usage of this period, with only those filters."""
        return self.page("usage", **filters, by=by) if self.is_live else None

    def narrowed(self, filters: Filters, by: str | None = None) -> str | None:
        """Likewise, with this page's filters too, but for those that cannot go with the new."""
        new = [*filters, by or ""]
        kept = {key: value for key, value in self.filters.items() if can_combine([key, *new])}
        return self.usage({**kept, **filters}, by)

    def job(self, name: str) -> str | None:
        return self.page("job", name=name) if self.is_live else self.anchors.get(name)

    def outage(self, job: str, at: float) -> str | None:
        return self.page("outage", name=job, at=moment(at)) if self.is_live else None

    def test(self, flavor: str, test: str) -> str | None:
        return f"./ci?{urlencode({'flavor': flavor, 'test': test})}" if self.is_live else None

    def job_between(self, name: str, since: float, until: float) -> str | None:
        if not self.is_live:
            return None
        return self.page("job", name=name, since=moment(since), until=moment(until))


def moment(seconds: float) -> str:
    """To the millisecond, since one run may begin in the second in which another ended."""
    time = datetime.fromtimestamp(round(max(seconds, 0), 3), UTC).replace(tzinfo=None)
    return time.isoformat(timespec="milliseconds").removesuffix(".000")


def between(since: float, until: float) -> str:
    """A period as one parameter."""
    return f"{moment(since)}/{moment(until)}"
