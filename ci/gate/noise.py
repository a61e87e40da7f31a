"""How much a flavor's machines vary from run to run, and the wider limits that follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

from goodstream.ci.gate.policy import Limit, Policy
from goodstream.ci.runs import Run

# A flavor is noisy if most of its tests' times change by over this ratio between runs. In MaxText's
# CI, accelerators are near 1.01 and shared CPUs near 1.1.
_NOISY_RATIO = 1.06
# Its limits widen between these swings, which makes the default ratio about the swing's square.
_LEAST_SWING = 1.1
_WIDEST_SWING = 2.5
# The seconds grow to this many times `test_seconds`: from 15 s to 40 s.
_WIDEST_SECONDS = 8 / 3
# A total averages the noise out, so its ratio grows by no more than this factor.
_WIDEST_TOTAL = 1.25
# With fewer runs, one slowdown of the whole suite would pass for noise.
_FEWEST_RUNS = 3
_NEWEST_RUNS = 10
# The noise of fewer tests may be their own, which the rule for a noisy module covers.
_FEWEST_TESTS = 5


@dataclass(frozen=True)
class Noise:
    # The largest ratio by which a test's time changes, in a typical pair of main's runs. It is 1 in
    # a quiet flavor, and infinite in one that is named as noisy and has too few runs to tell.
    swing: float = 1

    @classmethod
    def of(cls, flavor: str, runs: Sequence[Run], policy: Policy) -> "Noise":
        is_named = any(word.lower() in flavor.lower() for word in policy.noisy_flavors)
        if len(runs) < _FEWEST_RUNS:
            return cls(math.inf if is_named else 1)
        pairs = [_ratios(*pair, policy.noise_seconds) for pair in pairwise(runs[-_NEWEST_RUNS:])]
        pairs = [ratios for ratios in pairs if len(ratios) >= (1 if is_named else _FEWEST_TESTS)]
        if len(pairs) < _FEWEST_RUNS - 1 or median_low(map(median, pairs)) <= _NOISY_RATIO:
            return cls()
        return cls(median_low(map(max, pairs)))

    @property
    def level(self) -> float:
        """From 0, which leaves the limits as they are, to 1, which makes them widest."""
        swing = min(max(self.swing, _LEAST_SWING), _WIDEST_SWING)
        return math.log(swing / _LEAST_SWING, _WIDEST_SWING / _LEAST_SWING)

    def test_limit(self, limit: Limit, policy: Policy) -> Limit:
        widest_seconds = _WIDEST_SECONDS * policy.test_seconds
        return Limit(
            limit.ratio * max(policy.noisy_flavor_ratio / limit.ratio, 1) ** self.level,
            limit.seconds + max(widest_seconds - limit.seconds, 0) * self.level,
        )

    def total_limit(self, limit: Limit) -> Limit:
        return Limit(limit.ratio * _WIDEST_TOTAL**self.level, limit.seconds)


def _ratios(before: Run, after: Run, short_seconds: float) -> list[float]:
    """Short tests vary widely on any machine, and by too few seconds to matter."""
    earlier = before.seconds
    return [
        max(seconds / earlier[test], earlier[test] / seconds)
        for test, seconds in after.seconds.items()
        if seconds > short_seconds and earlier.get(test, 0) > short_seconds
    ]
