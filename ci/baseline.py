"""The baseline file, for one flavor or many. docs/ci.md describes the format."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from goodstream.ci.gate.slowdowns import lasting_slowdowns
from goodstream.ci.history import (
    DEFAULT_WINDOW_SECONDS,
    IMPORTED_RUN_ID,
    History,
    RunTotal,
    Slowdown,
)
from goodstream.ci.runs import FailedRun, Part, Run, Shard, Split
from goodstream.protos.limits import MAX_BASELINE_BYTES, MAX_TEST_SECONDS
from goodstream.protos.versions import BASELINE_VERSION, require_version

# It has no `::`, so MaxText's tools pass over it.
_OUR_KEY = "goodstream"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Whole = Annotated[int, Field(ge=0, lt=2**63)]


class _StoredPart(BaseModel):
    # Tests are indexes into the flavor's `tests`.
    passed: list[NonNegativeInt]
    seconds: list[_Seconds]
    not_passed: list[NonNegativeInt]
    compile_seconds: list[_Seconds] = []
    fixture_seconds: list[_Seconds] = []
    not_passed_split: tuple[_Seconds, _Seconds] = (0, 0)


class _StoredShard(BaseModel):
    parts: dict[int, _StoredPart]
    last_part: _Whole
    expected_shards: _Whole
    attempt: _Whole
    read_micros: _Whole
    corrupt: bool
    cut_short: bool = False


class _StoredRun(BaseModel):
    id: str
    time: _Seconds
    commit: str
    shards: dict[str, _StoredShard]


class _StoredFailedRun(_StoredRun):
    slow: frozenset[str]


class _StoredFlavor(BaseModel):
    tests: list[str]
    runs: list[_StoredRun]
    # The time and duration of runs that are still in a window, but no longer in `runs`.
    older_totals: list[tuple[_Seconds, _Seconds | None]]
    # Earlier times of tests that have too few in `runs`.
    older_seconds: dict[str, Annotated[list[_Seconds], Field(min_length=1)]]
    # The time of the newest run that has left `runs`. Events of older runs are ignored.
    trimmed_until: _Seconds | None
    # A few of those runs, by which the gate sees a test creep.
    landmarks: list[_StoredRun] = []
    # The fields of each `Slowdown`.
    slowdowns: list[tuple[str, str, _Seconds, str, _Seconds, _Seconds, bool]] = []
    # Apart from `runs`, so that no reader takes their times for main's.
    failed_runs: list[_StoredFailedRun] = []


class _Stored(BaseModel):
    flavors: dict[str, _StoredFlavor]


def load_baseline(
    data: bytes, on_left_out: Callable[[list[str]], None] = lambda keys: None
) -> dict[str, History]:
    """Each flavor's history. A flavor with only `<flavor>::<test>` entries has one run.

    `on_left_out` gets the keys of the entries that are not of that form, if there are any.

    Raises:
        ValueError: the data is no baseline, is damaged, or is of a newer version.
    """
    if len(data) > MAX_BASELINE_BYTES:
        raise ValueError(f"the baseline is larger than {MAX_BASELINE_BYTES // 10**6} MB")
    try:
        # Not orjson, which refuses the NaN that Python writes and a byte-order mark.
        text = data.decode(json.detect_encoding(data))
        document = json.loads(text)
        if _SURROGATE.search(text):
            # Half of a pair is no character, and could not be written again.
            json.dumps(document, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the baseline is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError("the baseline is not a JSON object of <flavor>::<test> and seconds")
    histories = _load_histories(document[_OUR_KEY]) if _OUR_KEY in document else {}

    plain: dict[str, dict[str, float]] = defaultdict(dict)
    left_out = []
    for key, value in document.items():
        flavor, _, test = key.partition("::")
        if flavor and test and type(value) in (int, float) and 0 <= value <= MAX_TEST_SECONDS:
            plain[flavor][test] = float(value)
        elif key != _OUR_KEY:
            left_out.append(key)
    if left_out:
        on_left_out(left_out)
    return {flavor: _imported(seconds) for flavor, seconds in plain.items()} | histories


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
    document[_OUR_KEY] = {
        "version": BASELINE_VERSION,
        "flavors": {flavor: _dump_history(history) for flavor, history in histories.items()},
    }
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE)


def _imported(seconds: dict[str, float]) -> History:
    shard = Shard({0: Part(list(seconds), list(seconds.values()))})
    return History({IMPORTED_RUN_ID: Run(IMPORTED_RUN_ID, 0.0, shards={"1": shard})})


def _load_histories(ours: object) -> dict[str, History]:
    version = ours.get("version") if isinstance(ours, dict) else None
    require_version("the baseline", version, BASELINE_VERSION)
    try:
        stored = _Stored.model_validate(ours)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"the baseline is damaged at {place!r}: {first['msg']}") from None
    return {name: _load_history(flavor) for name, flavor in stored.flavors.items()}


def _load_history(stored: _StoredFlavor) -> History:
    def load(run: _StoredRun) -> Run:
        shards = {name: _load_shard(shard, stored.tests) for name, shard in run.shards.items()}
        return Run(run.id, run.time, run.commit, shards)

    return History(
        {run.id: load(run) for run in stored.runs},
        [RunTotal(*total) for total in stored.older_totals],
        stored.older_seconds,
        stored.trimmed_until,
        [load(run) for run in stored.landmarks],
        [Slowdown(*each) for each in stored.slowdowns],
        {run.id: FailedRun(load(run), run.slow) for run in stored.failed_runs},
    )


def _load_shard(stored: _StoredShard, tests: list[str]) -> Shard:
    parts = {}
    for number, part in stored.parts.items():
        highest = max(part.passed + part.not_passed, default=-1)
        split = {len(part.compile_seconds), len(part.fixture_seconds)}
        lengths_agree = len(part.seconds) == len(part.passed) and split in ({0}, {len(part.passed)})
        if highest >= len(tests) or not lengths_agree:
            raise ValueError("the baseline is damaged: a run's times do not match its tests")
        parts[number] = Part(
            [tests[index] for index in part.passed],
            part.seconds,
            [tests[index] for index in part.not_passed],
            part.compile_seconds,
            part.fixture_seconds,
            Split(*part.not_passed_split),
        )
    return Shard(parts, **stored.model_dump(exclude={"parts"}))


def _dump_history(history: History) -> dict[str, Any]:
    failures = history.ordered_failures
    runs = [*history.runs, *history.landmarks, *(each.run for each in failures)]
    shards = (shard for run in runs for shard in run.shards.values())
    parts = [part for shard in shards for part in shard.parts.values()]
    tests = sorted(set[str]().union(*(p.passed for p in parts), *(p.not_passed for p in parts)))
    indexes = {test: index for index, test in enumerate(tests)}

    def dump(run: Run) -> dict[str, Any]:
        shards = {name: _dump_shard(shard, indexes) for name, shard in run.shards.items()}
        return {"id": run.id, "time": run.time, "commit": run.commit, "shards": shards}

    return {
        "tests": tests,
        "runs": [dump(run) for run in history.runs],
        "older_totals": [tuple(total) for total in history.older_totals],
        "older_seconds": history.older_seconds,
        "trimmed_until": history.trimmed_until,
        "landmarks": [dump(run) for run in history.landmarks],
        "slowdowns": [tuple(each) for each in history.slowdowns],
        "failed_runs": [dump(each.run) | {"slow": sorted(each.slow)} for each in failures],
    }


def _dump_shard(shard: Shard, indexes: dict[str, int]) -> dict[str, Any]:
    parts = {
        str(number): {
            "passed": [indexes[test] for test in part.passed],
            "seconds": part.seconds,
            "not_passed": [indexes[test] for test in part.not_passed],
            "compile_seconds": part.compile_seconds,
            "fixture_seconds": part.fixture_seconds,
            "not_passed_split": tuple(part.not_passed_split),
        }
        for number, part in shard.parts.items()
    }
    return {name: getattr(shard, name) for name in _StoredShard.model_fields} | {"parts": parts}
