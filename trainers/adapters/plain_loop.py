"""The steps of a hand-written PyTorch loop, which says nothing of them itself.

A step lasts from one update of the weights to the next. Only that next update shows that the loop
has not ended, so the step's start is recorded then, with the earlier time.

So SIGKILL takes the newest reports with it. An update that `GradScaler` skips still counts, and a
critic that updates five times for each of the generator's takes five steps. An evaluation without a
`DataLoader` is known only once it ends, so a long one shows as a stall meanwhile.
"""

import atexit
import os
import sys
from collections import deque
from collections.abc import Hashable
from threading import get_ident
from typing import Any

from goodstream.trainers import registry
from goodstream.trainers.adapters import checkpoints, saved_steps
from goodstream.trainers.adapters.loader_passes import LoaderPasses, Timed, as_time
from goodstream.trainers.adapters.patches import contained
from goodstream.trainers.adapters.saved_steps import Loaded, Use
from goodstream.trainers.events import MILLISECOND, Event, now_micros
from goodstream.trainers.job import Job, call_at_childs_exit
from goodstream.trainers.log import warn_once
from goodstream.trainers.recorder import GoodputRecorder
from goodstream.trainers.signals import call_after_fork

_MOST_RESTORES = 64


class _Compiled:
    """`optimizer` is one that has updated inside compiled code, and has yet to be counted."""

    optimizer: Any = None


compiled = _Compiled()
in_eval_mode: set[int] = set()


class PlainLoop:
    """It has no job until its first update, since a framework or the script may yet start one.

    Attributes:
        thread: the one that takes the steps. Until the first, the one that made an optimizer.
    """

    def __init__(self) -> None:
        self.job: Job | None = None
        self._recorder = GoodputRecorder(None)
        self._passes = LoaderPasses(in_eval_mode)
        self.thread, self._steps_done = get_ident(), 0
        # The threads that are inside a load of a batch, a save or a restore.
        self._busy: set[int] = set()
        self.is_in_backward = self.has_optimizer = self._has_model = False
        self._is_own_job = self._is_updating = self._has_gradients = False
        self._ignores_optimizers = self._has_scaler = False
        self._made_micros = self._step_micros = now_micros()
        # The start of the newest step as the job has it, unless the script has recorded another.
        self._recorded_micros = 0
        # The first step in a job of the script's own, and its start, until the second.
        self._unrecorded: tuple[int, int] | None = None
        self._loss: Any = None
        # The optimizers that have updated in the newest step, each by what it updates.
        self._updated: set[Hashable] = set()
        self._loaded: Loaded | None = None
        self._early_restores: deque[Event] = deque(maxlen=_MOST_RESTORES)

    @property
    def is_busy(self) -> bool:
        return get_ident() in self._busy

    @property
    def steps_done(self) -> int:
        resumed = self._resumed_steps()
        return self._steps_done if resumed is None else resumed

    def note_optimizer(self, optimizer: Any, is_engines: bool = False) -> None:
        self._count_compiled()
        self.has_optimizer = True
        if is_engines or _is_parameter(_outer_tensors(optimizer)[0]):
            # As for the next fold, or for more layers. Its first update is a step of its own.
            self._has_model = True
            self._updated.clear()
        if self.job is None:
            self.thread, self._step_micros = get_ident(), now_micros()

    def before_backward(self, loss: Any) -> None:
        self._count_compiled()
        self._has_gradients = True
        self.note_loss(loss)
        self._passes.note_used()

    def note_loss(self, loss: Any) -> None:
        is_scalar = isinstance(loss, sys.modules["torch"].Tensor) and loss.numel() == 1
        if is_scalar and self.has_optimizer:
            self._loss = loss.detach()

    def note_scaler(self) -> None:
        self._has_scaler = True
        if self._loaded:
            self._loaded.has_scaler = True

    def before_update(self) -> None:
        self._count_compiled()
        self._is_updating = not self._ignores_optimizers

    def after_update(self, optimizer: Any) -> None:
        """One optimizer may call another, or its base class. Only the innermost call counts."""
        self._count_compiled()
        if self._is_updating:
            self._count(optimizer)

    def set_mode(self, module: object, is_training: bool) -> None:
        self._count_compiled()
        if not (self.is_busy or self.is_in_backward):
            self._passes.set_mode(module, is_training)

    def busy(self) -> Timed:
        self._busy.add(get_ident())
        result = yield
        self._busy.discard(get_ident())
        return result

    def ignoring_optimizers(self) -> Timed:
        """Watches a call of an engine whose adapter calls `count_update` itself."""
        self._ignores_optimizers = True
        result = yield
        self._ignores_optimizers = False
        return result

    def iterating(self) -> Timed:
        self._count_compiled()
        return self._passes.iterating(self.busy())

    def loading(self, iterator: object) -> Timed:
        self._count_compiled()
        return self._passes.loading(iterator, self.busy())

    def saving(self) -> Timed:
        self._count_compiled()
        self._passes.end_evaluation(now_micros())
        self._busy.add(get_ident())
        try:
            return (yield from checkpoints.timed(self.job, Event.CHECKPOINT_SAVE, self.steps_done))
        finally:
            self._busy.discard(get_ident())

    def note_restore(self, began_micros: int, noted_steps: int | None, contents: object) -> None:
        self._count_compiled()
        event = Event(kind=Event.CHECKPOINT_RESTORE, time_micros=began_micros)
        event.checkpoint.blocking_micros = max(now_micros() - began_micros, 0)
        if self.job is None:
            self._early_restores.append(event)
            self._step_micros = now_micros()
        else:
            self.job.record(event)
        self._loaded = self._loaded or Loaded()
        self._loaded.add_file(now_micros(), noted_steps, contents)

    def note_weights(self, state_dict: Any) -> None:
        if self._loaded:
            self._loaded.add_weights(state_dict)

    def note_optimizer_state(self, state_dict: Any) -> None:
        loaded = self._loaded = self._loaded or Loaded()
        if self.job is None and not loaded.micros and saved_steps.has_updated(state_dict):
            # It was read in a way that is not watched, as by pickle.
            loaded.micros = self._step_micros = now_micros()
        # An optimizer that is only moved between devices has been given no file.
        loaded.add_optimizer_state(state_dict, is_from_file=loaded.micros > 0 or self.is_busy)

    def resume_at(self, steps: int) -> None:
        """An engine's own count of the steps in the checkpoint that it has loaded."""
        loaded_micros = self._loaded.micros if self._loaded else self._step_micros
        self._loaded = Loaded(loaded_micros, has_optimizer_state=True, note=(Use.OPTIMIZER, steps))

    def steps_in(self, checkpoint: object) -> int:
        """Of one that another thread saves. The loop may have gone on since it asked for that."""
        # An optimizer does not count what a scaler skips.
        updates = None if self._has_scaler else saved_steps.in_optimizers(checkpoint)
        counted = updates or saved_steps.in_contents(checkpoint)
        return min(self.steps_done, counted) if counted else self.steps_done

    @contained
    def finish(self) -> None:
        """As the process exits."""
        if self is _loop and self.job is not None and self.job.running:
            self._count_compiled()
            self._passes.end_evaluation()

    def give_way(self) -> None:
        self._passes.end_evaluation()
        self._passes.recorder, self._recorder = None, GoodputRecorder(None)
        job, self.job = self.job, None
        # The script may have taken it over.
        if job and self._is_own_job and job.running and job.step_micros == self._recorded_micros:
            job.end()

    def _resumed_steps(self) -> int | None:
        """In mid-run the loop goes back only with its optimizer, as after a spike of its loss."""
        loaded = self._loaded
        return loaded.steps if loaded and (self.job is None or loaded.has_optimizer_state) else None

    def _count_compiled(self) -> None:
        if compiled.optimizer is not None:
            optimizer, compiled.optimizer = compiled.optimizer, None
            self._count(optimizer)

    def _count(self, optimizer: Any) -> None:
        self._is_updating = False
        groups = optimizer.param_groups
        if not self._has_gradients and all(_is_zero(group.get("lr")) for group in groups):
            # That is how torch makes an optimizer's state, to load a checkpoint into it.
            return
        first, last = _outer_tensors(optimizer)
        if self._has_model and not _is_parameter(first):
            # It optimizes an input inside a step, as for an adversarial example.
            return
        self.count_update((id(first), id(last)))

    def count_update(self, updater: Hashable) -> bool:
        """A step has each optimizer's update once. It is counted at the first, which gets True."""
        if self._updated and updater not in self._updated:
            self._updated.add(updater)
            return False
        self._updated = {updater}
        if self.job is None:
            self._start_job()
        else:
            self._record_start(self.job)
        self._passes.note_used()
        if self._unrecorded is None:
            self._recorder.record_step_result(self._steps_done, self._loss)
        self._passes.note_step_done()
        self._steps_done += 1
        self._loss, self._has_gradients, self._step_micros = None, False, now_micros()
        return True

    def _start_job(self) -> None:
        running = registry.running_job()
        if _has_other_steps(None) or (registry.all_jobs() and running is None):
            give_way()
            return
        try:
            job = running or registry.recording_job(None)
        except ValueError as error:
            warn_once("settings", f"this loop's steps are not recorded: {error}")
            job = None
        if job is None:
            give_way()
            return
        loaded, self._steps_done = self._loaded, self.steps_done
        self.job, self._loaded, self.thread = job, None, get_ident()
        self._is_own_job, self._recorded_micros = running is None, job.step_micros
        self._passes.end_evaluation()
        self._recorder = self._passes.recorder = recorder = GoodputRecorder(job)
        self._step_micros = max(self._passes.prepared_micros, self._step_micros)
        # Both come before the job's end.
        atexit.register(self.finish)
        call_at_childs_exit(self.finish, os.getpid(), priority=1)
        is_unknown = loaded is not None and loaded.is_resume and loaded.steps is None
        prepared_micros = self._step_micros - (2 * MILLISECOND if is_unknown else 0)
        if self._is_own_job:
            began = as_time(min(self._made_micros, prepared_micros - MILLISECOND))
            recorder.record_job_start_time(began)
            recorder.record_training_preparation_start_time(began)
            recorder.record_training_preparation_end_time(as_time(prepared_micros))
        for event in self._early_restores:
            job.record(event)
        if is_unknown:
            _begin_new_run(job, prepared_micros)
        if self._is_own_job:
            self._record_start(job)
        else:
            # The script may be about to record this step itself.
            self._unrecorded = self._steps_done, self._step_micros

    def _record_start(self, job: Job) -> None:
        if job.step_micros != self._recorded_micros or _has_other_steps(job) or not job.running:
            give_way()
            return
        if self._unrecorded:
            (step, micros), self._unrecorded = self._unrecorded, None
            self._recorder.record_step_start_time(step, as_time(micros))
        if self._loaded and (resumed := self._resumed_steps()) is not None:
            self._steps_done, self._step_micros = resumed, self._loaded.micros
        self._loaded = None
        # A start forgets the loads before it, but these came after its time.
        loaded_micros = job.loaded_micros
        self._recorder.record_step_start_time(self._steps_done, as_time(self._step_micros))
        job.loaded_micros = loaded_micros if loaded_micros > self._step_micros else 0
        self._recorded_micros = job.step_micros


_loop: PlainLoop | None = None
_has_given_way = False


def begin() -> bool:
    """Says whether there may be a loop to record."""
    global _loop
    _loop = None if _has_given_way else PlainLoop()
    return _loop is not None


def current() -> PlainLoop | None:
    """None on another thread than the one that trains, or if something else records the steps."""
    loop = _loop
    return loop if loop is not None and (loop.job is None or loop.thread == get_ident()) else None


def steps_for_other_thread(checkpoint: object) -> int | None:
    """For a save in the background. None on the thread that trains."""
    loop = _loop
    return loop.steps_in(checkpoint) if loop is not None and current() is None else None


def give_way() -> None:
    """For good, to a framework's adapter or to the script."""
    global _loop, _has_given_way
    loop, _loop, _has_given_way = _loop, None, True
    if loop is not None:
        loop.give_way()


def _begin_new_run(job: Job, micros: int) -> None:
    """To count from zero in the same run would say that all earlier steps were lost."""
    job.sender.warn_once(
        "resumed",
        "its checkpoint does not say how many steps it holds, so this start begins a new run. "
        'Save their number in it as "global_step"',
    )
    job.sender.publish(Event(kind=Event.JOB_END, outcome=Event.SUCCEEDED, time_micros=micros))
    job.sender.start_job(micros + MILLISECOND)


def _has_other_steps(job: Job | None) -> bool:
    return any(each.step_micros and each is not job for each in registry.all_jobs())


def _outer_tensors(optimizer: Any) -> tuple[object, object]:
    """Its first and its last. A wrapper has the same, and one that shares only a part does not."""
    groups = [group["params"] for group in optimizer.param_groups if group["params"]]
    return (groups[0][0], groups[-1][-1]) if groups else (None, None)


def _is_parameter(tensor: object) -> bool:
    return isinstance(tensor, sys.modules["torch"].nn.Parameter)


def _is_zero(rate: Any) -> bool:
    """To read a tensor on a device would wait for it."""
    return getattr(rate, "is_cpu", True) and bool(rate == 0)


@call_after_fork
def _after_fork_in_child() -> None:
    """The child of a process that trains is a worker. That of any other may be a rank."""
    global _loop
    if _loop is not None and _loop.job is not None:
        _loop = None
