"""What the launcher reads from the trainer's command line, and adds to its environment."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from goodstream.protos.formatting import as_name
from goodstream.trainers.config import GoodputConfig, own_variable
from goodstream.trainers.launcher import link
from goodstream.transport.destination import is_file

_HOOK_FOLDER = Path(__file__).parent / "hook"
# MaxText's `run_name=r`, and Hugging Face's `--run_name r`.
_RUN_NAME = re.compile(r"(?:--)?run[_-]name=(.+)")
_RUN_NAME_FLAGS = ("--run_name", "--run-name")
# MaxText reads every `M_` variable itself, and crashes on some that it does not know.
_NOT_FOR_MAXTEXT = (
    "configured_ideal_step_time",
    "goodput_accelerator_type",
    "goodput_chips",
    "goodput_destination",
    "goodput_excluded_causes",
    "goodput_flush_timeout_seconds",
    "goodput_labels",
    "goodput_send_evidence",
    "goodput_spool_dir",
    "goodput_target_steps",
    "goodput_upload_interval_seconds",
    "rolling_windows_seconds",
)


def run_name_in(command: Sequence[str]) -> str:
    """The name that the trainer is likely to give, so that a failed import gets it too."""
    names = [match[1] for match in map(_RUN_NAME.fullmatch, command) if match]
    names += [name for flag, name in pairwise(command) if flag in _RUN_NAME_FLAGS]
    return as_name(names[-1]) if names else ""


def program_name(command: Sequence[str]) -> str:
    scripts = [Path(word).stem for word in command if word.endswith((".py", ".sh"))]
    modules = [module for flag, module in pairwise(command) if flag == "-m"]
    return as_name([*scripts, *modules, Path(command[0]).name][0]) or "job"


def trainer_environment(config: GoodputConfig, launcher_address: str) -> dict[str, str]:
    environment = dict(os.environ)
    for name in _NOT_FOR_MAXTEXT:
        value = environment.pop(f"M_{name.upper()}", "")
        if value and not environment.get(own_variable(name), "").strip():
            environment[own_variable(name)] = value
    # A trainer that cannot reach the launcher publishes by itself.
    destination = config.goodput_destination
    if is_file(destination):
        destination = str(Path(destination).expanduser().absolute())
    environment[own_variable("goodput_destination")] = destination
    if config.goodput_job_name:
        environment[own_variable("goodput_job_name")] = config.goodput_job_name
    environment[link.ADDRESS_VARIABLE] = launcher_address
    paths = [str(_HOOK_FOLDER), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment
