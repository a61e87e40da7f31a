"""The gate's settings: the table `[tool.goodstream.gate]`."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from goodstream.common.text import to_text

TABLE = ("tool", "goodstream", "gate")
# Among `failing_events`, a push to any branch but the baseline's.
BRANCH_PUSH = "branch_push"

# tomllib's memory grows with the square of a key's parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")

_Ratio = Annotated[float, Field(ge=1)]
_Seconds = Annotated[float, Field(ge=0)]
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Limit(NamedTuple):
    """A time is over it when over both."""

    ratio: float
    seconds: float

    def above(self, usual_seconds: float) -> float:
        return max(usual_seconds * self.ratio, usual_seconds + self.seconds)


class _TestLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)

    test_ratio: _Ratio = 1.2
    test_seconds: _Seconds = 15
    integration_seconds: _Seconds = 30


class Policy(_TestLimits):
    suite_ratio: _Ratio = 1.2
    suite_seconds: _Seconds = 300
    shared_ratio: _Ratio = 1.5
    # None is `test_seconds`.
    shared_seconds: _Seconds | None = None
    noise_seconds: _Seconds = 7.5
    noisy_module_seconds: _Seconds = 30
    # A test's ratio in the noisiest flavors.
    noisy_flavor_ratio: _Ratio = 6
    # Taken to be the noisiest until main has enough runs to tell.
    noisy_flavors: list[_Name] = ["cpu"]
    report_only_flavors: list[_Name] = []
    warn_only_modules: list[_Name] = []
    modules: dict[_Name, _TestLimits] = {}
    integration_markers: list[_Name] = ["integration_test"]
    scheduled_markers: list[_Name] = ["scheduled_only"]
    require_all_shards: bool = True
    # These three apply in GitHub Actions. None is the repository's default branch.
    baseline_branch: _Name | None = None
    baseline_events: list[_Name] = ["schedule", "push"]
    # The runs of changes that have yet to land: a red main or release helps nobody.
    failing_events: list[_Name] = [
        "pull_request",
        "pull_request_target",
        "merge_group",
        BRANCH_PUSH,
    ]

    @property
    def shared_limit(self) -> Limit:
        seconds = self.test_seconds if self.shared_seconds is None else self.shared_seconds
        return Limit(self.shared_ratio, seconds)

    def report_only_word(self, flavor: str) -> str | None:
        words = (word for word in self.report_only_flavors if word.lower() in flavor.lower())
        return next(words, None)

    def only_warns_of(self, module: str) -> bool:
        return any(_names(name, module) for name in self.warn_only_modules)

    def test_limit(self, module: str, is_integration: bool) -> Limit:
        """Of the entries that name the module, the longest has the last word."""
        limits: _TestLimits = self
        for name in sorted(self.modules, key=len):
            if _names(name, module):
                limits = limits.model_copy(update=self.modules[name].model_dump(exclude_unset=True))
        seconds = limits.test_seconds
        if is_integration:
            is_chosen = "integration_seconds" in limits.model_fields_set
            seconds = (
                limits.integration_seconds
                if is_chosen
                else max(seconds, limits.integration_seconds)
            )
        return Limit(limits.test_ratio, seconds)


def load_policy(path: Path | None) -> Policy:
    """From that file, else from pyproject.toml if it has the table.

    Raises:
        ValueError: with the file and the setting at fault.
    """
    file = path or Path("pyproject.toml")
    if path is None and not file.exists():
        return Policy()
    try:
        text = to_text(file.read_bytes())
        if _DEEP_KEY.search(text):
            raise ValueError("a key has over 100 parts")
        table = tomllib.loads(text)
        for key in TABLE:
            table = table[key]
        return Policy.model_validate(table)
    except (KeyError, TypeError):
        if path is None:
            return Policy()
        raise ValueError(f"{file} has no table [{'.'.join(TABLE)}]") from None
    except ValidationError as error:
        problem = error.errors()[0]
        setting = ".".join(map(str, (*TABLE, *problem["loc"])))
        unknown = problem["type"] == "extra_forbidden"
        cause = "no such setting" if unknown else problem["msg"]
        if unknown and isinstance(problem["input"], dict):
            cause += " (quote a module name that has dots)"
        raise ValueError(f"{file}: {setting}: {cause}") from None
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not valid TOML in UTF-8: {error}") from None


def module_of(test: str) -> str:
    """`tests.moe_test` for `tests.moe_test.MoeTest.test_x[a.b]`."""
    return _module_of_class(test.partition("[")[0].rpartition(".")[0])


@cache
def _module_of_class(class_name: str) -> str:
    parts = class_name.split(".")
    while len(parts) > 1 and parts[-1].lstrip("_")[:1].isupper():
        parts.pop()
    return ".".join(parts)


def _names(name: str, module: str) -> bool:
    """Whole parts anywhere in the module's path, written with dots or as a file."""
    return f".{name.removesuffix('.py').replace('/', '.').strip('.')}." in f".{module}."
