"""The contract with ml-goodput-measurement, whose `cloud_logger` argument is not public."""

import signal
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from ml_goodput_measurement.src import goodput, goodput_elastic

from goodstream.trainers import create_cloud_logger, create_goodput_recorder
from support.trainers import (
    Event,
    of_kind,
    read_batches,
    read_events,
    run_trainer,
    sender_threads,
    story,
    wait_until,
)

RECORDERS = [goodput.GoodputRecorder, goodput_elastic.ElasticGoodputRecorder]
BEGAN = datetime(2025, 3, 1, microsecond=123_457, tzinfo=UTC)


def at(seconds):
    return BEGAN + timedelta(seconds=seconds)


# Each of the library's methods, with its arguments.
CALLS = {
    "record_job_start_time": {"start_time": at(0)},
    "record_tpu_init_start_time": {"start_time": at(1)},
    "record_tpu_init_end_time": {"end_time": at(2)},
    "record_training_preparation_start_time": {"start_time": at(3)},
    "record_training_preparation_end_time": {"end_time": at(4)},
    "record_checkpoint_restore_stats": {
        "step": 7,
        "directory": "gs://runs/a",
        "checkpoint_manager_start_time": at(5).timestamp(),
        "checkpoint_manager_duration_secs": 0.5,
    },
    "record_data_loading_start_time": {"start_time": at(6)},
    "record_data_loading_end_time": {"end_time": at(7)},
    "record_step_start_time": {"step": 7, "start_time": at(8)},
    "record_checkpoint_save_stats": {
        "step": 8,
        "directory": "gs://runs/a",
        "checkpoint_manager_blocking_start_time": at(9).timestamp(),
        "checkpoint_manager_blocking_duration_secs": 0.25,
        "synchronous": True,
    },
    "record_custom_badput_event_start_time": {
        "start_time": at(10),
        "custom_badput_event_type": "x" * 500,
    },
    "record_custom_badput_event_end_time": {"end_time": at(11), "custom_badput_event_type": "é"},
    "record_elastic_slice_counts": {
        "active_slices": 1,
        "total_slices": 4,
        "available_slices": 2,
        "timestamp": at(12),
    },
    "record_elastic_wait_start_time": {"event_type": "elastic_scale_up", "start_time": at(13)},
    "record_elastic_wait_end_time": {"event_type": "elastic_scale_up", "end_time": at(14)},
    "record_elastic_reinit_start_time": {"start_time": at(15)},
    "record_elastic_reinit_end_time": {"end_time": at(16)},
    "record_job_end_time": {"end_time": at(17)},
}


def adapted(settings, kind=goodput.GoodputRecorder, enabled=True):
    return kind("its-name", "goodput_its-name", enabled, cloud_logger=create_cloud_logger(settings))


def recorded(path):
    return [e for e in read_events(path) if e.kind not in (Event.HEARTBEAT, Event.SETTINGS)]


@pytest.mark.parametrize("kind", RECORDERS)
def test_each_of_the_librarys_methods_publishes_what_ours_does(kind, settings, path, tmp_path):
    methods = {name for name in dir(kind) if name.startswith("record_")}
    assert methods <= CALLS.keys()
    our_path = tmp_path / "ours.jsonl"
    ours = create_goodput_recorder({**settings, "goodput_destination": our_path})
    for recorder in (adapted(settings, kind), ours):
        for name, arguments in CALLS.items():
            if name in methods:
                getattr(recorder, name)(**arguments)

    assert len(recorded(path)) == len(methods)
    assert recorded(path) == recorded(our_path)
    assert {batch.job for batch in read_batches(path)} == {"job"}


def test_flush_says_whether_the_events_are_delivered(settings, path):
    path.symlink_to(path)  # Nothing can be written for now.
    recorder = adapted(settings)
    recorder.record_job_start_time()
    recorder.record_step_start_time(0)
    assert recorder.flush(timeout_s=0.05) is False
    path.unlink()
    assert recorder.flush(timeout_s=60) is True
    assert story(read_events(path)) == ["JOB_START", 0]
    assert recorder.flush() is True
    recorder.record_job_end_time()


def test_heartbeats_run_from_the_start_to_the_end(settings, path):
    before = sender_threads()
    recorder = adapted({**settings, "goodput_upload_interval_seconds": 0.01})
    recorder.record_job_start_time()
    recorder.record_step_start_time(0)
    wait_until(lambda: len(of_kind(read_events(path), Event.HEARTBEAT)) >= 3)
    recorder.record_job_end_time()
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]
    wait_until(lambda: sender_threads() <= before)


def test_an_end_in_finally_is_a_failure(settings, path):
    recorder = adapted(settings)

    def train():
        try:
            recorder.record_job_start_time()
            raise MemoryError
        finally:
            recorder.record_job_end_time()

    with pytest.raises(MemoryError):
        train()
    assert story(read_events(path)) == ["JOB_START", "FAILED"]


@pytest.mark.slow
def test_sigterm_is_a_preemption(path):
    script = """
        from ml_goodput_measurement.src import goodput
        recorder = goodput.GoodputRecorder("job", "log", True, create_cloud_logger(config))
        recorder.record_job_start_time()
        recorder.record_step_start_time(0)
        signal.raise_signal(signal.SIGTERM)
    """
    assert run_trainer(script, path)[0] == -signal.SIGTERM
    assert story(read_events(path)) == ["JOB_START", 0, "PREEMPTION", "PREEMPTED"]


@pytest.mark.parametrize("ours_is_on", [True, False])
def test_either_switch_turns_recording_off(ours_is_on, settings, path, caplog):
    recorder = adapted({**settings, "enable_goodput_recording": ours_is_on}, enabled=not ours_is_on)
    recorder.record_job_start_time()
    recorder.record_job_end_time()
    assert recorder.flush()
    assert not path.exists()
    assert caplog.text.count("recording is off") == (0 if ours_is_on else 1)


def test_bad_entries_are_dropped_with_one_warning(settings, path, caplog):
    logger = create_cloud_logger(settings)
    for entry in [{"a_new_time": 1}, None, 5, {"step_start_time": 1}, {"job_end_time": "noon"}]:
        logger.write_cloud_logging_entry(entry)
    recorder = adapted(settings)
    recorder.record_step_start_time(3)
    recorder.record_job_end_time()
    assert story(read_events(path)) == [3, "SUCCEEDED"]
    assert caplog.text.count("ignoring a recorder's entry") == 1
    assert "a_new_time" in caplog.text


def test_odd_names_and_bad_times_are_treated_as_by_our_recorder(settings, path):
    recorder, before = adapted(settings), datetime.now(UTC).timestamp()
    recorder.record_job_start_time(datetime.fromtimestamp(0, UTC))
    for name in (np.array(["eval"])[0], np.int64(3)):
        recorder.record_custom_badput_event_start_time(custom_badput_event_type=name)
    recorder.record_job_end_time(datetime(2300, 1, 1, tzinfo=UTC))
    start, first, second, end = recorded(path)
    assert (first.name, second.name) == ("eval", "3")
    assert before <= start.time_micros / 1e6 <= end.time_micros / 1e6 < before + 600
