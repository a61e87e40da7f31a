"""What the launcher adds to the trainer's environment."""

import os
from collections.abc import Mapping
from pathlib import Path

from goodstream.trainers.config import GoodputConfig, own_variable
from goodstream.trainers.delivery import link
from goodstream.trainers.delivery.destination import is_file

HOOK_FOLDER = Path(__file__).parent / "hook"
# MaxText reads every `M_` variable itself, and crashes on some that it does not know.
_NOT_FOR_MAXTEXT = (
    "configured_ideal_step_time",
    "goodput_accelerator_type",
    "goodput_batch_size",
    "goodput_chips",
    "goodput_destination",
    "goodput_excluded_causes",
    "goodput_flops_per_step",
    "goodput_flush_timeout_seconds",
    "goodput_labels",
    "goodput_peak_flops_per_chip",
    "goodput_send_evidence",
    "goodput_spool_dir",
    "goodput_target_steps",
    "goodput_tokens_per_step",
    "goodput_upload_interval_seconds",
    "rolling_windows_seconds",
)


def trainer_environment(
    callers: Mapping[str, str], config: GoodputConfig, launcher_address: str
) -> dict[str, str]:
    """`launcher_address` is empty if there is to be no launcher."""
    environment = dict(callers)
    for name in _NOT_FOR_MAXTEXT:
        value = environment.pop(f"M_{name.upper()}", "")
        if value and not environment.get(own_variable(name), "").strip():
            environment[own_variable(name)] = value
    # A trainer that cannot reach the launcher publishes by itself.
    destination = config.goodput_destination
    if is_file(destination):
        ending = "/" if destination.endswith("/") else ""
        destination = f"{Path(destination).expanduser().absolute()}{ending}"
    environment[own_variable("goodput_destination")] = destination
    if config.goodput_job_name:
        environment[own_variable("goodput_job_name")] = config.goodput_job_name
    environment[link.ADDRESS_VARIABLE] = launcher_address
    paths = [str(HOOK_FOLDER), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment
