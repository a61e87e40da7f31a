"""Runs in what starts a job's ranks, once the hook has seen it imported.

`torchrun` tells the launcher of its attempts. DeepSpeed and Ray, whose workers on other hosts
inherit no environment, are made to pass on our variables.
"""

import os
import re
import sys
from functools import cache, partial
from typing import Any

from goodstream.trainers import failures
from goodstream.trainers.adapters import patches
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.config import GoodputConfig, own_variable
from goodstream.trainers.delivery import link
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.launcher.environment import HOOK_FOLDER
from goodstream.trainers.log import warn

_TORCHRUN = "torch.distributed.elastic.agent.server.local_elastic_agent"
_DEEPSPEED = "deepspeed.launcher.runner"
_RAY = "ray.job_config"
# Some versions of DeepSpeed put a value into a shell's command as it is.
_PLAIN_TO_A_SHELL = re.compile(r"[\w@%+=:,./-]+")


@cache
def attach(module: str) -> None:
    if module == _TORCHRUN:
        watch = partial(patches.watch, module, what="torchrun's attempts")
        watch("LocalElasticAgent._rendezvous", _rendezvous)
        watch("LocalElasticAgent._monitor_workers", _monitor)
        watch("LocalElasticAgent._restart_workers", _restart)
    elif module == _DEEPSPEED:
        patches.watch(module, "main", _deepspeed, "ranks on other hosts")
    elif module == _RAY:
        patches.watch(module, "JobConfig.set_runtime_env", _ray, "Ray's workers")


def _rendezvous(agent: Any, group: Any) -> Watch:
    result = yield
    if result.error is None and not _has_first_rank(group):
        link.tell(link.FOLLOWER)


def _monitor(agent: Any, group: Any) -> Watch:
    result = yield
    if result.error is None and result.value.failures:
        failure = failures.from_workers(result.value.failures)
        link.tell(link.RANKS_FAILED, failure.SerializeToString())


def _restart(agent: Any, group: Any) -> Watch:
    """The rendezvous is part of it, and may give the first rank to another host."""
    began = Event(time_micros=now_micros())
    yield
    if _has_first_rank(group):
        link.tell(link.RANKS_RESTARTED, began.SerializeToString())


def _has_first_rank(group: Any) -> bool:
    return any(worker.global_rank == 0 for worker in group.workers)


def _deepspeed(*args: Any, **kwargs: Any) -> Watch:
    """It passes on the variables that begin with one of its `EXPORT_ENVS`, as PYTHONPATH does."""
    for name, value in _our_variables().items():
        if _PLAIN_TO_A_SHELL.fullmatch(value):
            sys.modules[_DEEPSPEED].EXPORT_ENVS.append(name)
        else:
            warn(f"{name} needs quotes, so put it into .deepspeed_env for ranks on other hosts")
    yield


def _ray(config: Any, *args: Any, **kwargs: Any) -> Watch:
    """The script's own values stay. Ray fills in a worker's `${PYTHONPATH}`."""
    result = yield
    if result.error is None:
        variables = _our_variables() | dict(config.runtime_env.get("env_vars") or {})
        path = variables.get("PYTHONPATH", "${PYTHONPATH}")
        if str(HOOK_FOLDER) not in path:
            variables["PYTHONPATH"] = f"{HOOK_FOLDER}{os.pathsep}{path}"
        config.runtime_env = {**config.runtime_env, "env_vars": variables}


def _our_variables() -> dict[str, str]:
    settings = GoodputConfig.model_fields
    names = [*map(own_variable, settings), *(f"M_{name.upper()}" for name in settings)]
    names += link.ADDRESS_VARIABLE, "PUBSUB_EMULATOR_HOST"
    return {name: os.environ[name] for name in names if os.environ.get(name)}
