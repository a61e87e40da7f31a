"""Finds which of pytest's tests cannot run apart, and which only at a cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pytest

from goodstream.ci.plugin.split import Ties, module_path

# Of pytest-dependency, pytest-depends and pytest-order, and their arguments that name tests.
_ORDER_MARKERS = {"dependency", "depends", "order"}
_NAMING_ARGUMENTS = ("name", "depends", "on", "after", "before")
_WIDE_SCOPES = ("package", "session")


def ties_of(items: Sequence[pytest.Item]) -> dict[str, Ties]:
    chains, fixtures = _chains(items), _wide_fixtures(items)
    return {
        item.nodeid: Ties(chains.get(item.nodeid, ""), fixtures[item.nodeid], item.location[1] or 0)
        for item in items
    }


def _chains(items: Sequence[pytest.Item]) -> dict[str, str]:
    """For each test that needs others, or is needed, a word that they all share."""
    leaders: dict[str, str] = {}

    def leader(word: str) -> str:
        while (next_word := leaders.setdefault(word, word)) != word:
            leaders[word] = leaders[next_word]
            word = next_word
        return word

    def join(*words: str) -> None:
        found = {leader(word) for word in words}
        leaders.update(dict.fromkeys(found, min(found)))

    modules = _modules_by_name(items)
    dependent = [item for item in items if item.get_closest_marker("dependency")]
    if any(map(_calls_depends, dependent)):
        join(*(module_path(item.nodeid) for item in dependent))
    for item in items:
        for marker in item.iter_markers():
            if marker.name in _ORDER_MARKERS:
                # The whole module, since the test that is needed may have no marker.
                join(module_path(item.nodeid), *_named_elsewhere(marker, modules))
            elif marker.name == "parametrize" and _has_no_order(marker):
                join(_class_or_test(item), f"cases of {item.nodeid.partition('[')[0]}")
            elif marker.name == "xdist_group":
                name = marker.args[0] if marker.args else marker.kwargs.get("name", "default")
                join(_class_or_test(item), f"group {name}")
    chains = {}
    for item in items:
        if words := [w for w in (module_path(item.nodeid), _class_or_test(item)) if w in leaders]:
            join(*words)
            chains[item.nodeid] = words[0]
    return {node_id: leader(word) for node_id, word in chains.items()}


def _modules_by_name(items: Sequence[pytest.Item]) -> dict[str, list[str]]:
    """A marker may leave out a module's first folders."""
    modules = defaultdict(list)
    for path in {module_path(item.nodeid) for item in items}:
        parts = path.split("/")
        for first in range(len(parts)):
            modules["/".join(parts[first:])].append(path)
    return modules


def _calls_depends(item: pytest.Item) -> bool:
    """Then it says only as it runs which of the tests with a `dependency` marker it needs."""
    code = getattr(getattr(item, "function", None), "__code__", None)
    return code is not None and "depends" in code.co_names


def _has_no_order(parametrize: pytest.Mark) -> bool:
    """A set's order differs between processes, and so does the case that an ID like `x0` names."""
    values = parametrize.args[1] if parametrize.args[1:] else parametrize.kwargs.get("argvalues")
    return isinstance(values, set | frozenset)


def _named_elsewhere(marker: pytest.Mark, modules: dict[str, list[str]]) -> Iterator[str]:
    """The modules and the aliases that a marker names."""
    is_wide = marker.name == "depends" or marker.kwargs.get("scope") in _WIDE_SCOPES
    for argument in _NAMING_ARGUMENTS:
        value = marker.kwargs.get(argument) or ()
        for name in map(str, value if isinstance(value, list | tuple | set) else [value]):
            if module_path(name).endswith(".py"):
                yield from modules.get(module_path(name), ())
            elif is_wide or argument == "name":
                yield f"alias {name}"


def _class_or_test(item: pytest.Item) -> str:
    outermost = next((node for node in item.listchain() if isinstance(node, pytest.Class)), item)
    return outermost.nodeid


def _wide_fixtures(items: Sequence[pytest.Item]) -> dict[str, str]:
    """For each test, the fixtures that are worth setting up on few shards, as one word.

    Those that every module uses are left out: each shard needs them whatever it gets.
    """
    by_module: dict[str, set[str]] = defaultdict(set)
    parameters = {}
    for item in items:
        definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        shared = {name: found[-1] for name, found in definitions.items() if found}
        by_module[module_path(item.nodeid)].update(
            f"{each.baseid}:{name}"
            for name, each in shared.items()
            if each.scope in _WIDE_SCOPES and not each.func.__module__.startswith("_pytest.")
        )
        # A shared fixture is set up anew for each of its parameters.
        indices = getattr(getattr(item, "callspec", None), "indices", {})
        parameters[item.nodeid] = [
            f"{shared[name].baseid}:{name}[{index}]"
            for name, index in indices.items()
            if name in shared and shared[name].scope in ("module", *_WIDE_SCOPES)
        ]
    everywhere = set.intersection(*by_module.values())
    return {
        node_id: " ".join(sorted([*(by_module[module_path(node_id)] - everywhere), *own]))
        for node_id, own in parameters.items()
    }
