"""`record_step_result`, with values whose readiness the test decides."""

import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest

from goodstream.trainers import goodput_job
from support.simulated.cuda import Torch
from support.trainers import Event, of_kind, read_events, sender_threads, story, wait_until

NAN, INF = float("nan"), float("inf")


class Pending:
    def __init__(self, ready, error=None):
        self._ready, self._error = ready, error

    def is_ready(self):
        return False

    def block_until_ready(self):
        self._ready.wait(60)
        if self._error:
            raise self._error


def done_steps(path):
    return [each.step for each in of_kind(read_events(path), Event.STEP_DONE)]


@pytest.mark.parametrize("value", [None, 0.5, np.ones(3), "text", object()])
def test_anything_but_an_array_is_ready_now(settings, path, value):
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(0)
        recorder.record_step_result(0, value)
        recorder.record_step_start_time(1)
    assert story(read_events(path)) == ["JOB_START", 0, "STEP_DONE", 1, "SUCCEEDED"]


def test_a_hung_device_blocks_nothing_and_few_values_are_held(settings, path):
    ready, held, before = threading.Event(), weakref.WeakSet(), sender_threads()
    with goodput_job(settings) as recorder:
        for step in range(1000):
            held.add(value := Pending(ready))
            recorder.record_step_result(step, value)
        del value
        gc.collect()
        assert 0 < len(held) <= 41
        ready.set()
        wait_until(lambda: not held)
    assert done_steps(path)[-40:] == list(range(960, 1000))
    wait_until(lambda: sender_threads() <= before)


def test_the_job_ends_after_its_last_step_is_done_or_the_flush_timeout(settings, path):
    soon, never, before = threading.Event(), threading.Event(), sender_threads()
    with goodput_job(settings | {"goodput_flush_timeout_seconds": 2}) as recorder:
        recorder.record_step_result(0, Pending(soon))
        recorder.record_step_result(1, Pending(never))
        threading.Timer(0.2, soon.set).start()
    never.set()
    wait_until(lambda: sender_threads() <= before)
    assert story(read_events(path)) == ["JOB_START", "STEP_DONE", "SUCCEEDED"]


def test_a_value_that_was_donated_goes_untimed_without_a_word(settings, path, caplog):
    ready = threading.Event()
    ready.set()
    with goodput_job(settings) as recorder:
        recorder.record_step_result(0, Pending(ready, RuntimeError("Array has been deleted")))
        recorder.record_step_result(1, Pending(ready))
    assert (done_steps(path), caplog.text) == ([1], "")


def test_only_a_load_on_the_training_thread_holds_up_its_step(settings, path):
    def load():
        recorder.record_data_loading_start_time()
        recorder.record_data_loading_end_time()

    with goodput_job(settings) as recorder:
        for step, loader in enumerate([threading.Thread(target=load), None]):
            recorder.record_step_start_time(step)
            if loader:
                loader.start()
                loader.join()
            else:
                load()
            recorder.record_step_result(step, None)
    assert [each.step for each in of_kind(read_events(path), Event.STEP_DISPATCHED)] == [1]


def loss_events(path):
    """Each with its step, once it is clear that it is timed at that step's start."""
    events = read_events(path)
    found = [each for each in events if each.kind in (Event.LOSS_DIVERGED, Event.LOSS_RECOVERED)]
    starts = {(each.step, each.time_micros) for each in of_kind(events, Event.STEP_START)}
    assert {(each.step, each.time_micros) for each in found} <= starts
    return [(Event.Kind.Name(each.kind), each.step) for each in found]


def train(settings, values, steps=None):
    with goodput_job(settings) as recorder:
        for step, value in zip(steps or itertools.count(), values, strict=False):
            recorder.record_step_start_time(step)
            recorder.record_step_result(step, value)


def in_jax(number):
    import jax.numpy as jnp

    return jnp.asarray(np.float32(number))


LOSSES = [2, NAN, 2, NAN, INF, 2, NAN, -INF, NAN, NAN, 2, 2, INF, INF, INF]
CHANGES = [("LOSS_DIVERGED", 6), ("LOSS_RECOVERED", 10), ("LOSS_DIVERGED", 12)]


@pytest.mark.parametrize(
    "form", [float, np.float16, np.array, in_jax, lambda x: {"loss": in_jax(x), "other": NAN}]
)
def test_a_loss_diverges_once_it_has_been_bad_for_three_steps(settings, path, form):
    train(settings, map(form, LOSSES))
    assert loss_events(path) == CHANGES
    assert done_steps(path) == list(range(len(LOSSES)))


@pytest.mark.parametrize("value", [np.full(2, NAN), [NAN], {"norm": NAN}, np.array("x"), "nan"])
def test_what_is_no_scalar_is_no_loss(settings, path, value, caplog):
    train(settings, [value] * 5)
    assert (loss_events(path), caplog.text) == ([], "")


def test_bad_steps_are_counted_anew_after_a_rollback_and_in_each_attempt(settings, path):
    train(settings, [NAN] * 7, steps=[5, 6, 5, 6, 7, 8, 3])
    train(settings, [NAN] * 3, steps=[9, 10, 11])
    assert loss_events(path) == [("LOSS_DIVERGED", 5), ("LOSS_DIVERGED", 9)]


@pytest.fixture
def torch(monkeypatch):
    stand_in = Torch()
    monkeypatch.setitem(sys.modules, "torch", stand_in)
    monkeypatch.setattr("goodstream.trainers.device_clock._cuda_driver", lambda: stand_in.cuda)
    yield stand_in
    assert stand_in.cuda.broken_rules == []


@pytest.mark.parametrize("form", [lambda x: x, lambda x: {"steps": 1, "loss": x}])
def test_a_gpus_loss_is_read_after_the_work_on_its_own_device_and_stream(
    settings, path, torch, form
):
    torch.cuda.streams[1] = "side"
    train(settings, [form(torch.Tensor(each, device=1)) for each in LOSSES])
    assert loss_events(path) == CHANGES
    assert torch.cuda.waited_for == [(1, "side")] * len(LOSSES)
    assert torch.cuda.current_device() == 0


def test_a_captured_step_goes_untimed_and_no_wait_breaks_the_capture(settings, path, torch, caplog):
    with goodput_job(settings) as recorder:
        torch.cuda.has_run.clear()
        for step in 0, 1:
            recorder.record_step_result(step, (None, [torch.Tensor(2.0, device=1)]))
        torch.cuda.capturing = 1
        recorder.record_step_result(2, torch.Tensor(2.0, device=1))
        torch.cuda.has_run.set()
    assert (done_steps(path), caplog.text) == ([0, 1], "")
    assert torch.cuda.waited_for == [(1, "default")] * 2
