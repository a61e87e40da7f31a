"""Goodput settings, under MaxText's names."""

import difflib
import os
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from goodstream.common.formatting import has_control_characters, printable
from goodstream.protos import limits
from goodstream.trainers.delivery import spool
from goodstream.trainers.delivery.destination import check_address
from goodstream.trainers.identity import names
from goodstream.trainers.log import warn

_DAY_SECONDS = 86_400
LEAST_INTERVAL_SECONDS = 0.01
DEFAULT_INTERVAL_SECONDS = 30


def _printable(text: str) -> str:
    if has_control_characters(text):
        raise ValueError("must have no control characters")
    return text


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _address(value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return check_address(value) if isinstance(value, str) and value.strip() else value


def _folder(value: Any) -> Any:
    """YAML reads `off` as False."""
    if value is False:
        return spool.OFF
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _list_from_text(value: Any) -> Any:
    """Reads `a,b` and `[a, b]`, with or without quotes."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1]
    items = (item.strip().strip("'\"") for item in text.split(","))
    return [item for item in items if item]


def _dict_from_text(value: Any) -> Any:
    """Reads `key=value,key=value` and JSON."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return orjson.loads(value)
    pairs = [item.partition("=") for item in _list_from_text(value)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("must be key=value pairs with commas between them, or a JSON object")
    return {key: text for key, _, text in pairs}


_Text = Annotated[str, Field(max_length=limits.MAX_NAME_CHARS), AfterValidator(_printable)]
_Name = Annotated[
    str, Field(min_length=1, max_length=limits.MAX_NAME_CHARS), AfterValidator(_printable)
]
_Count = Annotated[int, Field(ge=0), BeforeValidator(_not_bool)]
_Window = Annotated[_Count, Field(gt=0, le=limits.MAX_TIME_SECONDS)]
_StepSize = Annotated[_Count, Field(le=limits.MAX_TOKENS_PER_STEP)]
_Flops = Annotated[float, Field(ge=0, lt=float(limits.MAX_FLOPS)), BeforeValidator(_not_bool)]
_Seconds = Annotated[float, Field(ge=0, le=_DAY_SECONDS), BeforeValidator(_not_bool)]


class GoodputConfig(BaseModel):
    """A job's goodput settings. The environment fills in what is not passed.

    A setting's variable is `GOODSTREAM_` and its name in capitals, less a leading `goodput_`.
    Failing that it is MaxText's: `M_` and the whole name.

    Raises:
        ValueError: a value is wrong or a name unknown. The message names the setting.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True
    )

    run_name: _Text = ""
    # Optional. It lets a test or a DAG find the job under a name other than `run_name`.
    goodput_job_name: _Text = ""
    goodput_destination: Annotated[str, BeforeValidator(_address)] = ""
    # Unless they are set, a job with a destination is recorded, and its checkpoints with it.
    enable_goodput_recording: bool | None = None
    enable_checkpoint_cloud_logger: bool | None = None
    goodput_upload_interval_seconds: _Seconds = DEFAULT_INTERVAL_SECONDS
    goodput_target_steps: Annotated[_Count, Field(le=limits.MAX_STEP)] = 0
    goodput_flush_timeout_seconds: Annotated[_Seconds, Field(gt=0)] = 10
    goodput_send_evidence: bool = True
    # Where undelivered events wait, or "off". By default it is in the user's home.
    goodput_spool_dir: Annotated[str, BeforeValidator(_folder), AfterValidator(_printable)] = ""

    monitor_goodput: bool = True
    monitor_step_time_deviation: bool = True
    enable_rolling_window_goodput: bool = True
    rolling_windows_seconds: Annotated[
        list[_Window], Field(max_length=limits.MAX_WINDOWS), BeforeValidator(_list_from_text)
    ] = list(limits.DEFAULT_WINDOWS_SECONDS)
    configured_ideal_step_time: _Seconds = 0
    goodput_excluded_causes: Annotated[
        list[_Name], Field(max_length=limits.MAX_EXCLUDED), BeforeValidator(_list_from_text)
    ] = []

    enable_pathways_goodput: bool = False
    goodput_accelerator_type: _Text = ""
    goodput_chips: Annotated[_Count, Field(lt=2**31)] = 0
    # Each is of one step, over all ranks.
    goodput_batch_size: _StepSize = 0
    goodput_tokens_per_step: _StepSize = 0
    goodput_flops_per_step: _Flops = 0
    goodput_peak_flops_per_chip: _Flops = 0
    goodput_labels: Annotated[
        dict[_Name, _Text], Field(max_length=limits.MAX_LABELS), BeforeValidator(_dict_from_text)
    ] = {}

    def __init__(self, **settings: Any) -> None:
        settings = {name: value for name, value in settings.items() if value is not None}
        fields = tuple(type(self).model_fields)
        environment = {name: value for name in fields if (value := variable_value(name))}
        for variable in [each for each in os.environ if each.startswith("GOODSTREAM_")]:
            _warn_if_mistyped(variable, fields)
        try:
            super().__init__(**environment | settings)
        except ValidationError as error:
            raise ValueError(_explain(error, environment.keys() - settings.keys())) from None

    @model_validator(mode="after")
    def _has_what_publishing_needs(self) -> Self:
        """Not a name or a destination, which a worker lacks if it was started without variables."""
        for switch in ("enable_goodput_recording", "enable_checkpoint_cloud_logger"):
            interval = self.goodput_upload_interval_seconds
            if getattr(self, switch) and interval < LEAST_INTERVAL_SECONDS:
                raise ValueError(
                    f"goodput_upload_interval_seconds={interval:g}: "
                    f"{switch} needs at least {LEAST_INTERVAL_SECONDS}"
                )
        return self


def as_goodput_config(config: object) -> GoodputConfig:
    """Reads the goodput settings of any object or mapping that has MaxText's names.

    The environment overrides such an object, as it overrides MaxText's YAML files.
    """
    return config if isinstance(config, GoodputConfig) else with_defaults(config)


def with_defaults(config: object, **defaults: object) -> GoodputConfig:
    """As `as_goodput_config`, with these for what neither the config nor the environment sets."""
    fields = {name for name in GoodputConfig.model_fields if not variable_value(name)}
    values = {name: value for name, value in defaults.items() if name in fields}
    if isinstance(config, GoodputConfig):
        fields = config.model_fields_set & GoodputConfig.model_fields.keys()
    for name in fields:
        if (value := read_setting(config, name)) is not None:
            values[name] = value
    return GoodputConfig(**values)


def get_goodput_job_name(config: object) -> str:
    """The name that the job's figures are kept under: `goodput_job_name`, else `run_name`.

    A job with neither is named after its script.
    """
    settings = as_goodput_config(config)
    return settings.goodput_job_name or settings.run_name or names.of_this_program()


def read_setting(config: object, name: str, missing: object = None) -> Any:
    """The value in an object or a mapping, or `missing` if it has no such name."""
    if isinstance(config, Mapping):
        return config.get(name, missing)
    try:
        return getattr(config, name)
    except (AttributeError, KeyError, ValueError):  # Config classes differ on a missing name.
        return missing


def variable_value(name: str) -> str:
    """What the environment gives for one setting, unchecked."""
    return os.environ.get(_variable_for(name), "").strip()


def _variable_for(name: str) -> str:
    """Ours if it is set. An empty one is not: that is what a template makes of no value."""
    own = own_variable(name)
    return own if os.environ.get(own, "").strip() else f"M_{name.upper()}"


def own_variable(name: str) -> str:
    return f"GOODSTREAM_{name.removeprefix('goodput_').upper()}"


@cache
def _warn_if_mistyped(variable: str, fields: tuple[str, ...]) -> None:
    """Only a near miss: the commands have variables of their own."""
    name = variable.removeprefix("GOODSTREAM_").lower()
    spellings = {each.removeprefix("goodput_"): each for each in fields} | {n: n for n in fields}
    closest = difflib.get_close_matches(name, spellings, n=1, cutoff=0.75)
    if closest and variable != (meant := own_variable(spellings[closest[0]])):
        warn(f"{printable(variable)} is ignored. Did you mean {meant}?")


def _explain(error: ValidationError, from_environment: set[str]) -> str:
    problems = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["loc"]:
            name = str(problem["loc"][0])
            source = f"{_variable_for(name)} sets " if name in from_environment else ""
            reason = "no such setting" if problem["type"] == "extra_forbidden" else message
            message = f"{source}{name}={problem['input']!r:.80}: {reason}"
        problems.append(message)
    return "; ".join(problems)
