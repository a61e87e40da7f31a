"""Go reports a test and each of its subtests, and the test's time includes theirs."""

import re
from collections import defaultdict
from collections.abc import Mapping

# Go puts a slash before a subtest's name, and replaces the spaces in it.
GO_NAME = re.compile(r"(?:Test|Fuzz|Benchmark)\w*(?:/\S*)?")


def seconds_outside_subtests(seconds: Mapping[str, float]) -> dict[str, float]:
    """For each of those tests that has subtests among them."""
    in_subtests: dict[str, float] = defaultdict(float)
    for test in sorted(seconds, key=len, reverse=True):
        parent = test.rpartition("/")[0]
        # A subtest's own name may have slashes.
        while parent and parent not in seconds:
            parent = parent.rpartition("/")[0]
        if parent:
            # Subtests that run in parallel are not in their parent's time.
            in_subtests[parent] += max(seconds[test], in_subtests.get(test, 0))
    return {test: round(max(seconds[test] - inner, 0), 9) for test, inner in in_subtests.items()}
