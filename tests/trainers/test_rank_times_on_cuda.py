"""A rank's own time on a simulated GPU, whose host runs ahead and is never seen to wait."""

import threading
from types import SimpleNamespace

import pytest

from goodstream.trainers import goodput_job
from goodstream.trainers.ranks.torch_timer import TorchTimer
from goodstream.trainers.registry import running_job
from support.trainers import Event, of_kind, read_events


class Cuda:
    """The second of two GPUs trains. It has nothing that synchronizes."""

    def __init__(self):
        self.stream, self.is_capturing = "compute", False
        # On the stream's own clock, in milliseconds: the end of what is queued, and of what ran.
        self.queued_until = self.run_until = 0
        self.is_initialized, self.device_count = lambda: True, lambda: 2
        self.memory_allocated = lambda device: 2**30 * device
        self.is_current_stream_capturing = lambda: self.is_capturing
        self.current_stream = lambda device: (device, self.stream)

    def Event(self, enable_timing):
        def record(stream):
            assert stream == (1, "compute")
            assert not self.is_capturing
            event.at = self.queued_until

        def query():
            assert not self.is_capturing
            return event.at <= self.run_until

        def elapsed_time(later):
            assert later.query()
            return later.at - event.at

        event = SimpleNamespace(record=record, query=query, elapsed_time=elapsed_time)
        return event


@pytest.fixture
def cuda():
    return Cuda()


def attach(cuda):
    torch = SimpleNamespace(cuda=cuda, _C=SimpleNamespace(_current_graph_task_id=lambda: -1))
    running_job().rank_timer = TorchTimer(running_job(), 0, torch)


def wait(cuda, milliseconds, stream=None):
    timer = running_job().rank_timer
    counts = timer.wait_began(stream)
    cuda.queued_until += milliseconds
    if counts:
        timer.wait_ended()


@pytest.fixture
def train(settings, path, cuda, caplog):
    """Gives each measured step's own time in ms, and the sum of the waits for data."""

    def train(take_step):
        with goodput_job(settings) as recorder:
            for step in range(8):
                # The GPU is a few steps behind until the end.
                cuda.run_until = cuda.queued_until - (0 if step == 7 else 250)
                cuda.is_capturing = False
                recorder.record_step_start_time(step)
                if step == 0:
                    attach(cuda)
                take_step(recorder, step)
        assert caplog.text == ""
        sent = [each.rank_times for each in of_kind(read_events(path), Event.RANK_TIMES)]
        own = {
            step: micros / 1000
            for each in sent
            for step, micros in zip(each.sample_steps, each.sample_micros, strict=True)
        }
        return own, sum(each.data_micros[0] for each in sent) / 1000

    return train


def test_the_own_time_is_the_streams_less_its_waits(train, cuda):
    def take_step(recorder, step):
        recorder.record_data_loading_start_time()
        cuda.queued_until += 5
        wait(cuda, 20)
        recorder.record_data_loading_end_time()
        cuda.queued_until += 30 + step
        wait(cuda, 50, stream=(1, "compute"))

    assert train(take_step) == ({2: 37, 3: 38, 4: 39, 5: 40, 6: 41}, 25)


def test_the_stream_computes_through_the_waits_of_other_streams_and_threads(train, cuda):
    def take_step(recorder, step):
        wait(cuda, 10, stream=(1, "all-gather"))
        cuda.stream = "all-gather"
        wait(cuda, 10)
        cuda.stream = "compute"
        saver = threading.Thread(target=wait, args=(cuda, 10))
        saver.start()
        saver.join()
        wait(cuda, 50)

    assert train(take_step) == (dict.fromkeys(range(2, 7), 30), 0)


def test_a_step_with_a_capture_a_save_or_no_wait_in_sight_is_left_out(train, cuda):
    def take_step(recorder, step):
        cuda.queued_until += 30
        cuda.is_capturing = step == 3
        if step == 4:
            recorder.record_custom_badput_event_start_time(None, "save")
            recorder.record_custom_badput_event_end_time(None, "save")
        if step != 5:
            wait(cuda, 50)

    assert train(take_step) == ({2: 30, 6: 30}, 0)


def test_a_loop_that_gives_its_own_times_is_not_measured(train, cuda):
    def take_step(recorder, step):
        wait(cuda, 50)
        recorder.record_rank_time(step, 0, 0.007)

    assert train(take_step) == (dict.fromkeys(range(8), 7), 0)


def test_a_fault_costs_one_warning_and_the_measuring(settings, path, cuda, caplog):
    cuda.Event = None
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(0)
        attach(cuda)
        for step in range(1, 5):
            recorder.record_step_start_time(step)
            wait(cuda, 50)
    assert of_kind(read_events(path), Event.RANK_TIMES) == []
    assert ["own time goes unmeasured" in each.message for each in caplog.records] == [True]
