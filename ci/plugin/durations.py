"""The durations file of a split: a baseline's top-level entries, or pytest-split's file."""

from dataclasses import dataclass
from pathlib import Path

from goodstream.ci.plain_entries import check_size, parse_json, plain_entries
from goodstream.ci.plugin.split import parse_node_id
from goodstream.ci.xdist_groups import without_group


@dataclass(frozen=True)
class Durations:
    # By what precedes and follows a key's first `::`. In a baseline those are the flavor and the
    # JUnit name; in pytest-split's file, the two halves of a node ID.
    entries: dict[str, dict[str, float]]
    # Entries that name a test, but have no number of seconds.
    left_out: int = 0

    def of_tests(
        self, node_ids: list[str], flavor: str | None = None, junit_prefix: str | None = None
    ) -> tuple[str | None, dict[str, float]]:
        """The flavor that was read, if any, and the seconds of the tests that the file has."""
        by_node_id = {}
        for node_id in node_ids:
            path, _, rest = without_group(node_id).partition("::")
            if rest in self.entries.get(path, ()):
                by_node_id[node_id] = self.entries[path][rest]

        names = {node_id: _junit_name(node_id, junit_prefix) for node_id in node_ids}
        flavor = flavor or self._closest_flavor(set(names.values()))
        tests = self.entries.get(flavor, {})
        by_name = {node_id: tests[name] for node_id, name in names.items() if name in tests}
        return (flavor, by_name) if len(by_name) > len(by_node_id) else (None, by_node_id)

    def _closest_flavor(self, names: set[str]) -> str:
        """The one with most of the tests; among equals, the one with fewest others."""

        def closeness(flavor: str) -> tuple[int, int]:
            tests = self.entries[flavor]
            return sum(test in names for test in tests), -len(tests)

        return max(sorted(self.entries), key=closeness, default="")


def read_durations(path: Path) -> Durations:
    """Raises ValueError with the cause if the file is missing, unreadable or of another kind."""
    try:
        check_size(path.stat().st_size, "it")
        document = parse_json(path.read_bytes(), "it")
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    # Early versions of pytest-split wrote a list of pairs.
    if isinstance(document, list) and all(map(_is_pair, document)):
        document = dict(document)
    entries, left_out = plain_entries(document, "it")
    # `{}`, and a baseline with a history but no passed test, are merely empty.
    if left_out and not entries:
        raise ValueError("no entry is <flavor>::<test> or <file>::<test> with a number of seconds")
    return Durations(entries, sum("::" in key for key in left_out))


def _is_pair(entry: object) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str)


def _junit_name(node_id: str, prefix: str | None) -> str:
    path, names = parse_node_id(without_group(node_id))
    names[-1] = without_group(names[-1], is_pytest=True)
    return ".".join(filter(None, [prefix, path.removesuffix(".py").replace("/", "."), *names]))
