"""The baseline file, for one flavor or many.

Each top-level entry is the median of a test's recent times, as MaxText's tools expect. The key
`goodstream` holds the recent runs, as `History` defines them. A file that would grow too large
keeps fewer runs.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import orjson
from pydantic import BeforeValidator, TypeAdapter, ValidationError

from goodstream.ci.gate.slowdowns import lasting_slowdowns
from goodstream.ci.history import DEFAULT_WINDOW_SECONDS, IMPORTED_RUN_ID, History
from goodstream.ci.plain_entries import HISTORY_KEY, parse_json, plain_entries
from goodstream.ci.runs import Run
from goodstream.ci.xdist_groups import without_group
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_BASELINE_BYTES
from goodstream.protos.versions import BASELINE_VERSION, require_version

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def load_baseline(
    data: bytes, on_left_out: Callable[[list[str]], None] = lambda keys: None
) -> dict[str, History]:
    """Each flavor's history. A flavor with only `<flavor>::<test>` entries has one run.

    `on_left_out` gets the keys of the entries that are not of that form, if there are any.

    Raises:
        ValueError: the data is no baseline, is damaged, or is of a newer version.
    """
    document = parse_json(data, "the baseline")
    plain, left_out = plain_entries(document, "the baseline")
    if _SURROGATE.search(data):
        try:
            json.dumps(document, ensure_ascii=False).encode()
        except (UnicodeError, RecursionError) as error:
            # Half of a pair is no character, and could not be written again.
            raise ValueError(f"the baseline is not JSON: {error}") from None
    histories = _load_histories(document[HISTORY_KEY]) if HISTORY_KEY in document else {}
    if left_out:
        on_left_out(left_out)
    imported = {name: _imported(plain[name]) for name in plain if name not in histories}
    return imported | histories


def dump_baseline(
    histories: Mapping[str, History],
    window_seconds: float = DEFAULT_WINDOW_SECONDS,
    max_bytes: int = MAX_BASELINE_BYTES,
) -> bytes:
    """Trims the histories to the window, and further if they would not fit, and writes them.

    Equal histories give equal bytes.

    Raises:
        ValueError: even one run of each flavor does not fit.
    """
    for flavor, history in histories.items():
        history.slowdowns = lasting_slowdowns(flavor, history)
        history.trim(window_seconds)
    while len(data := _dump(histories, window_seconds)) > max_bytes:
        shrunk = [history.halve() for history in histories.values()]
        if not any(shrunk):
            raise ValueError(
                f"the baseline would take {len(data) // 10**6} MB with only its newest run, and "
                f"the limit is {max_bytes // 10**6} MB: use shorter names or fewer tests"
            )
    return data


def _dump(histories: Mapping[str, History], window_seconds: float) -> bytes:
    document: dict[str, object] = {}
    for flavor, history in histories.items():
        for test, seconds in history.usual_seconds(window_seconds).items():
            document[f"{flavor}::{test}"] = seconds
    document[HISTORY_KEY] = {
        "version": BASELINE_VERSION,
        "flavors": {flavor: _dump_history(history) for flavor, history in histories.items()},
    }
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE)


def _imported(seconds: dict[str, float]) -> History:
    event = EventBatch.CiShard(
        run_id=IMPORTED_RUN_ID, name="1", passed=seconds.keys(), passed_seconds=seconds.values()
    )
    return History([Run.of([event])])


def _load_histories(ours: Any) -> dict[str, History]:
    version = ours.get("version") if isinstance(ours, dict) else None
    require_version("the baseline", version, BASELINE_VERSION)
    try:
        return _HISTORIES.validate_python(ours.get("flavors"))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, ("flavors", *first["loc"])))
        raise ValueError(f"the baseline is damaged at {place!r}: {first['msg']}") from None


def _dump_history(history: History) -> dict[str, Any]:
    """A name is stored once, in `tests`, and the runs have indexes into that list."""
    stored: dict[str, Any] = _HISTORIES.dump_python({"": history}, mode="json")[""]
    lists = list(_lists_of_tests(stored))
    tests = sorted(set[str]().union(*lists))
    indexes = {test: index for index, test in enumerate(tests)}
    for each in lists:
        each[:] = [indexes[test] for test in each]
    return stored | {"tests": tests}


def _with_names(stored: Any) -> Any:
    try:
        names = dict(enumerate(map(without_group, stored["tests"])))
        for each in _lists_of_tests(stored):
            each[:] = [names[index] for index in each]
        _remove_groups(stored)
    except (AttributeError, LookupError, TypeError):
        raise ValueError("its runs do not match its list of tests") from None
    return stored


def _remove_groups(stored: dict[str, Any]) -> None:
    """From the names that are stored outside `tests`."""
    older = stored.get("older_seconds", {})
    stored["older_seconds"] = {without_group(test): older[test] for test in older}
    for slowdown in stored.get("slowdowns", []):
        slowdown[0] = without_group(slowdown[0])
    for run in stored.get("failed_runs", []):
        run["slow"] = [without_group(test) for test in run.get("slow", [])]


def _lists_of_tests(stored: dict[str, Any]) -> Iterator[list[Any]]:
    for run in *stored["runs"], *stored.get("landmarks", []), *stored.get("failed_runs", []):
        for shard in run["shards"].values():
            for part in shard["parts"].values():
                yield from (part["passed"], part["not_passed"])


_HISTORIES = TypeAdapter(dict[str, Annotated[History, BeforeValidator(_with_names)]])
