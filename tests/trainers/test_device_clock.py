"""`record_step_result`, with values whose readiness the test decides."""

import gc
import threading
import weakref

import numpy as np
import pytest

from goodstream.trainers import goodput_job
from support.trainers import Event, of_kind, read_events, sender_threads, story, wait_until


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
