"""Runs example trainers one after another in a worker process, which imports JAX only once.

Importing it into pytest's process would change what other tests' recorders see.
"""

import contextlib
import importlib
import io
import json
import os
import runpy
import statistics
import sys
from dataclasses import dataclass
from unittest import mock

from support.trainers import story, without_save_waits

PACKAGE = "goodstream.trainers.examples"
TINY = {"width": 32, "layers": 1, "heads": 2, "batch_size": 8, "sequence_length": 36}
SET_UP = ["JOB_START", "TPU_INIT_START", "TPU_INIT_END", "TRAINING_PREP_START"]


@dataclass
class Run:
    status: int
    out: str
    err: str = ""

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def by_step(self, figure="loss"):
        assert self.status == 0, self.err
        return {line["step"]: line[figure] for line in self.lines if line["event"] == "step"}

    def first_and_last(self, figure):
        values = list(self.by_step(figure).values())
        return statistics.mean(values[:5]), statistics.mean(values[-5:])


def arguments(settings):
    return [f"{name}={value}" for name, value in settings.items()]


def variables(settings):
    return {f"M_{name.upper()}": str(value) for name, value in settings.items()}


def steps(*bounds):
    return [x for step in range(*bounds) for x in ("DATA_LOADING_START", "DATA_LOADING_END", step)]


def loop_story(events):
    """Less what comes when JAX or the device chooses."""
    told = story(without_save_waits(events))
    return [each for each in told if each not in ("COMPILATION", "STEP_DONE")]


def run_here(name, argv, env):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with _command_line(argv, env), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        # runpy warns about a module that another example has imported.
        sys.modules.pop(f"{PACKAGE}.{name}", None)
        try:
            runpy.run_module(f"{PACKAGE}.{name}", run_name="__main__")
        except SystemExit as stop:
            status = stop.code
    return Run(status, out.getvalue(), err.getvalue())


def settings_here(name, argv, env):
    """What the example would hand to the loop."""
    with mock.patch.object(importlib.import_module(f"{PACKAGE}.loop"), "train") as train:
        run = run_here(name, argv, env)
    assert run.status == 0, run.err
    return train.call_args.args[0].model_dump()


def start_worker(env):
    os.environ.update(env)


@contextlib.contextmanager
def _command_line(argv, env):
    with mock.patch.object(sys, "argv", ["example", *argv]), mock.patch.dict(os.environ, env):
        yield
