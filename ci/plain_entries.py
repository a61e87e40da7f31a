"""A baseline's top-level entries, `<flavor>::<test>` with seconds. pytest-split's file is alike.

The pytest plugin reads them too, so this loads neither protobuf nor pydantic, whose versions and
settings belong to the code under test.
"""

import json
from collections import defaultdict
from typing import Any

from goodstream.ci.xdist_groups import without_group
from goodstream.common.text import to_text
from goodstream.protos.limits import MAX_BASELINE_BYTES, MAX_TEST_SECONDS

# It has no `::`, so MaxText's tools pass over it.
HISTORY_KEY = "goodstream"


def parse_json(data: bytes, what: str) -> Any:
    """Raises ValueError with a sentence about `what`."""
    check_size(len(data), what)
    try:
        # Not orjson, which refuses the NaN that Python writes.
        return json.loads(to_text(data))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not JSON in UTF-8: {error}") from None


def check_size(size_bytes: int, what: str) -> None:
    if size_bytes > MAX_BASELINE_BYTES:
        raise ValueError(f"{what} is larger than {MAX_BASELINE_BYTES // 10**6} MB")


def plain_entries(document: Any, what: str) -> tuple[dict[str, dict[str, float]], list[str]]:
    """The seconds by what precedes and follows a key's first `::`, and the other entries' keys."""
    if not isinstance(document, dict):
        raise ValueError(f"{what} is not a JSON object of tests and seconds")
    entries: dict[str, dict[str, float]] = defaultdict(dict)
    left_out = []
    for key, value in document.items():
        head, _, test = key.partition("::")
        if head and test and type(value) in (int, float) and 0 <= value <= MAX_TEST_SECONDS:
            entries[head][without_group(test)] = float(value)
        elif key != HISTORY_KEY:
            left_out.append(key)
    return dict(entries), left_out
