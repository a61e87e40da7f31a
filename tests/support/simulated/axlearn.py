"""A stand-in for AXLearn, whose release on PyPI is older than its recorders.

It has the names that AXLearn gives to what our recorder touches, and calls them in its order.
"""

import contextlib
import enum
import importlib
import sys
import time
from types import ModuleType, SimpleNamespace

_PHASES = ["JOB", "ACCELERATOR_INIT", "TRAINING_PREPARATION", "DATA_LOADING", "CUSTOM_BADPUT_EVENT"]
Event = enum.Enum(
    "Event", ["START_STEP", *(f"{edge}_{each}" for each in _PHASES for edge in ("START", "END"))]
)
EventType = enum.Enum("EventType", ["STEP", *_PHASES])
RECORDER_TYPE = "goodstream.trainers.adapters.axlearn:goodstream"
PAUSE_SECONDS = 0.05
_recorders = {}


class Recorder:
    def __init__(self, config):
        self.config = config

    @classmethod
    def default_config(cls):
        return SimpleNamespace()

    def maybe_monitor_all(self):
        return contextlib.nullcontext()


def register_recorder(name):
    return lambda recorder: _recorders.setdefault(name, recorder)


class TensorStoreStateStorage:
    def __init__(self):
        self.step = 0

    def save_to_dir(self, *, step):
        time.sleep(PAUSE_SECONDS)
        self.step = step

    def restore_from_dir(self, *, step):
        time.sleep(PAUSE_SECONDS)

    def wait_until_finished(self):
        pass


class SpmdTrainer:
    """It saves after every fourth step. `evaluate` is called with each step's number, from one."""

    def __init__(self, mark, storage, max_step, evaluate):
        self._mark, self._storage, self._evaluate = mark, storage, evaluate
        with mark("ACCELERATOR_INIT"):
            self.config, self.step = SimpleNamespace(max_step=max_step), storage.step

    def run(self):
        with self._mark("TRAINING_PREPARATION"):
            if self.step:
                self._storage.restore_from_dir(step=self.step)
        while self.step < self.config.max_step:
            with self._mark("DATA_LOADING"):
                self.step += 1
            with self._mark("STEP", self.step):
                self._run_step()
        self._storage.wait_until_finished()

    def _get_compiled_train_step_fn(self):
        if self.step == 1:
            with self._mark("CUSTOM_BADPUT_EVENT", custom_badput_event_type="COMPILATION_NO_XSC"):
                time.sleep(0.01)
        return lambda state: (time.sleep(0.01), {"loss": 0.5})

    def _run_step(self):
        self._get_compiled_train_step_fn()(None)
        with self._mark("CUSTOM_BADPUT_EVENT", custom_badput_event_type="EVAL"):
            self._evaluate(self.step)
        if self.step % 4 == 0:
            self._storage.save_to_dir(step=self.step)


def initialize(*spec, trainer_dir="gs://bucket/runs/fuji"):
    """The recorder for these values of `--recorder_spec`."""
    for name in "measurement", "trainer", "checkpointer":
        module = sys.modules.setdefault(f"axlearn.common.{name}", ModuleType(name))
        vars(module).update({key: value for key, value in globals().items() if key[0] != "_"})
    module_name, name = RECORDER_TYPE.split(":")
    importlib.import_module(module_name)
    flags = SimpleNamespace(recorder_spec=list(spec), trainer_dir=trainer_dir)
    return _recorders[name].from_flags(fv=flags)


def train(recorder, storage, max_step, evaluate=lambda step: None, uses_contexts=False):
    """Its versions call either `record` or `record_event`."""

    @contextlib.contextmanager
    def by_record(phase, *args, **kwargs):
        recorder.record(Event[f"START_{phase}"], *args, **kwargs)
        yield
        if phase != "STEP":
            recorder.record(Event[f"END_{phase}"], *args, **kwargs)

    def by_context(phase, *args, **kwargs):
        return recorder.record_event(EventType[phase], *args, **kwargs)

    mark = by_context if uses_contexts else by_record
    recorder.start_monitoring()
    with mark("JOB"), recorder.maybe_monitor_all():
        SpmdTrainer(mark, storage, max_step, evaluate).run()
