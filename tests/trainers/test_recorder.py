import inspect
import itertools
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from goodstream.common.validate import check_event
from goodstream.storage.entries import event_from_entry
from goodstream.trainers import GoodputRecorder, goodput_job, setup_checkpoint_logger
from support.trainers import Event, of_kind, read_events, story

WHEN = datetime(2024, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
GOOD = {
    "rank": 1,
    "seconds": 0.5,
    "step": 12,
    "value": 0.5,
    "start_time": WHEN,
    "end_time": WHEN,
    "timestamp": WHEN,
    "event_type": "elastic_scale_up",
    "custom_badput_event_type": "eval",
    "active_slices": 2,
    "available_slices": 3,
    "total_slices": 4,
    "directory": "gs://bucket/run",
    "synchronous": True,
    "checkpoint_manager_blocking_start_time": WHEN.timestamp(),
    "checkpoint_manager_blocking_duration_secs": 1.5,
    "checkpoint_manager_start_time": WHEN.timestamp(),
    "checkpoint_manager_duration_secs": 2.5,
}


def record_methods(recorder):
    return {name: getattr(recorder, name) for name in dir(recorder) if name.startswith("record_")}


def good_arguments(method):
    return {name: GOOD[name] for name in inspect.signature(method).parameters if name in GOOD}


def shape(method):
    return [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]


def test_each_of_googles_methods_takes_the_same_arguments_and_means_the_same(settings, path):
    from ml_goodput_measurement.src.goodput_elastic import ElasticGoodputRecorder

    entries = []
    logger = SimpleNamespace(write_cloud_logging_entry=entries.append)
    google = ElasticGoodputRecorder("job", "log", True, cloud_logger=logger)
    methods = record_methods(google)
    assert len(methods) == 18
    with goodput_job(settings) as ours:
        assert shape(ours.flush) == shape(google.flush)
        for name, method in methods.items():
            assert shape(getattr(ours, name)) == shape(method)
            method(**good_arguments(method))
            getattr(ours, name)(**good_arguments(method))

    events = [
        event for event in read_events(path) if event.time_micros < WHEN.timestamp() * 1e6 + 2
    ]
    for event in events:
        event.ClearField("outcome")
        event.ClearField("process")
    assert events == [event_from_entry(entry) for entry in entries]


def test_no_bad_argument_raises_or_makes_an_invalid_event(settings, path, caplog):
    bad_values = [
        *(None, -1, 10**30, 10**400, float("nan"), float("inf"), "x" * 10_000, "\udc80", b"\xff"),
        *(object(), np.arange(3), datetime.min, datetime.max, 5),
    ]
    with goodput_job(settings) as recorder:
        for method, bad in itertools.product(record_methods(recorder).values(), bad_values):
            for name in good_arguments(method):
                method(**good_arguments(method) | {name: bad})
        for bad in bad_values:
            recorder.flush(bad)
        recorder.record_job_start_time()
        recorder.record_step_start_time(99)

    events = read_events(path)
    for event in events:
        check_event(event)
    assert story(events)[-2:] == [99, "SUCCEEDED"]
    assert len(caplog.records) == 5  # One each for steps, times, names, entries and ranks.


def test_numpy_numbers_are_numbers(settings, path):
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(np.array(3))
        recorder.record_elastic_slice_counts(np.int64(1), np.int32(2), np.array(2))
    events = read_events(path)
    assert story(events) == ["JOB_START", 3, "SLICE_COUNTS", "SUCCEEDED"]
    assert of_kind(events, Event.SLICE_COUNTS)[0].slices.total == 2


def test_with_recording_off_every_method_does_nothing(settings, path):
    with goodput_job(settings | {"enable_goodput_recording": False}) as recorder:
        assert isinstance(recorder, GoodputRecorder)
        for method in record_methods(recorder).values():
            method(**good_arguments(method))
        assert recorder.flush()
    assert not path.exists()


def test_a_checkpoints_folder_is_not_sent(settings, path):
    with goodput_job(settings) as recorder:
        save = recorder.record_checkpoint_save_stats
        save(**good_arguments(save))
    (event,) = of_kind(read_events(path), Event.CHECKPOINT_SAVE)
    assert (event.step, event.checkpoint.directory) == (12, "")


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("text", ["SUCCEEDED"]),
        ({"event_type": "save", "checkpoint_manager_blocking_start_time": "x"}, ["SUCCEEDED"]),
        (
            GOOD | {"event_type": "save", "reached_preemption": True},
            ["CHECKPOINT_SAVE", "PREEMPTION", "PREEMPTED"],
        ),
    ],
)
def test_the_checkpoint_logger_takes_any_entry(settings, path, entry, expected):
    config = settings | {"enable_checkpoint_cloud_logger": True}
    with goodput_job(config):
        setup_checkpoint_logger(config).log_entry(entry, "extra", level=1)
    assert story(read_events(path)) == ["JOB_START", *expected]


def test_leaving_a_training_generator_early_is_no_failure(settings, path):
    def losses():
        with goodput_job(settings) as recorder:
            for step in range(10):
                recorder.record_step_start_time(step)
                yield step

    loop = losses()
    next(loop)
    loop.close()
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]
