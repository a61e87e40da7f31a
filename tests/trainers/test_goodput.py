import contextlib
import itertools
import signal
from types import SimpleNamespace

import pytest

from goodstream.trainers import (
    RECORD_JOB_END_TIME,
    RECORD_JOB_START_TIME,
    GoodputEvent,
    create_goodput_recorder,
    goodput_job,
    maybe_monitor_goodput,
    maybe_monitor_rolling_window_goodput,
    maybe_record_goodput,
    record_goodput,
)
from support.trainers import Event, of_kind, read_events, sender_threads, story, wait_until


def test_maxtexts_loop_works_with_a_plain_config_object(settings, path):
    config = SimpleNamespace(**settings, monitor_goodput=True, unrelated=object())
    recorder = create_goodput_recorder(config)
    with maybe_monitor_goodput(config):
        record_goodput(recorder, RECORD_JOB_START_TIME)
        with maybe_record_goodput(recorder, GoodputEvent.TPU_INIT):
            pass
        with maybe_record_goodput(recorder, GoodputEvent.TRAINING_PREPARATION):
            pass
        with maybe_record_goodput(recorder, GoodputEvent.DATA_LOADING):
            pass
        with maybe_record_goodput(recorder, GoodputEvent.STEP, 0):
            pass
        record_goodput(recorder, RECORD_JOB_END_TIME)
    assert story(read_events(path)) == [
        "JOB_START",
        *("TPU_INIT_START", "TPU_INIT_END", "TRAINING_PREP_START", "TRAINING_PREP_END"),
        *("DATA_LOADING_START", "DATA_LOADING_END", 0),
        "SUCCEEDED",
    ]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("error", [None, KeyError("the trainer's")])
def test_the_contexts_nest_in_any_order_and_leave_nothing(settings, path, order, error):
    config = settings | {"monitor_goodput": True}
    handler = signal.getsignal(signal.SIGTERM)
    recorder = create_goodput_recorder(config)
    contexts = [
        maybe_record_goodput(recorder, GoodputEvent.JOB),
        maybe_monitor_goodput(config),
        maybe_monitor_rolling_window_goodput(None, config),
    ]
    outer, middle, inner = (contexts[index] for index in order)
    with pytest.raises(KeyError) if error else contextlib.nullcontext(), outer, middle, inner:
        recorder.record_step_start_time(0)
        if error:
            raise error

    events = read_events(path)
    assert story(events) == ["JOB_START", 0, "FAILED" if error else "SUCCEEDED"]
    assert len(of_kind(events, Event.SETTINGS)) == 1
    assert not sender_threads()
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_monitor_announces_changed_settings_and_does_not_stop_the_job(settings, path):
    config = settings | {"goodput_upload_interval_seconds": 0.01}
    with goodput_job(config) as recorder:
        recorder.record_step_start_time(0)
        with maybe_monitor_rolling_window_goodput(config | {"rolling_windows_seconds": [60]}):
            pass
        recorder.flush()
        beats = len(of_kind(read_events(path), Event.HEARTBEAT))
        wait_until(lambda: len(of_kind(read_events(path), Event.HEARTBEAT)) > beats + 1)

    events = read_events(path)
    assert [e.settings.windows_seconds for e in of_kind(events, Event.SETTINGS)] == [[], [60]]
    assert max(events, key=lambda event: event.time_micros).kind == Event.JOB_END


@pytest.mark.parametrize(
    "context", [goodput_job, maybe_monitor_goodput, maybe_monitor_rolling_window_goodput]
)
def test_a_context_shows_the_error_from_its_own_start(settings, context):
    with (
        pytest.raises(ValueError, match="rolling_windows_seconds=-5"),
        context(settings | {"rolling_windows_seconds": [-5]}),
    ):
        pass


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (RuntimeError(), "FAILED"),
        (KeyboardInterrupt(), "FAILED"),
        (SystemExit(3), "FAILED"),
        (SystemExit(0), "SUCCEEDED"),
    ],
)
def test_an_end_in_a_bare_finally_knows_the_outcome(settings, path, error, outcome):
    recorder = create_goodput_recorder(settings)
    with contextlib.suppress(type(error)):
        try:
            record_goodput(recorder, RECORD_JOB_START_TIME)
            raise error
        finally:
            record_goodput(recorder, RECORD_JOB_END_TIME)
    assert story(read_events(path)) == ["JOB_START", outcome]


def test_a_retry_inside_an_except_block_can_succeed(settings, path):
    try:
        with goodput_job(settings):
            raise RuntimeError
    except RuntimeError:
        with goodput_job(settings):
            pass
    assert story(read_events(path)) == ["JOB_START", "FAILED", "JOB_START", "SUCCEEDED"]


def test_a_second_recorder_continues_the_same_job(settings, path):
    with goodput_job(settings):
        create_goodput_recorder(settings).record_step_start_time(4)
        assert len(sender_threads()) == 1
    assert story(read_events(path)) == ["JOB_START", 4, "SUCCEEDED"]


def test_a_span_is_closed_when_the_trainer_catches_its_exception(settings, path):
    with (
        goodput_job(settings) as recorder,
        contextlib.suppress(StopIteration),
        maybe_record_goodput(recorder, GoodputEvent.DATA_LOADING),
    ):
        next(iter([]))
    assert story(read_events(path))[1:] == ["DATA_LOADING_START", "DATA_LOADING_END", "SUCCEEDED"]


def test_a_missing_or_broken_recorder_is_tolerated(settings, path, caplog):
    assert create_goodput_recorder(settings | {"enable_goodput_recording": False}) is None
    broken = SimpleNamespace(record_tpu_init_end_time=lambda: 1 / 0)
    for recorder in (None, object(), broken, broken):
        with pytest.raises(KeyError), maybe_record_goodput(recorder, GoodputEvent.TPU_INIT):
            raise KeyError
    assert caplog.text.count("ZeroDivisionError") == 1


def test_a_destination_that_cannot_be_written_does_not_stop_training(settings, path, caplog):
    path.symlink_to(path)
    with goodput_job(settings | {"goodput_flush_timeout_seconds": 0.2}) as recorder:
        recorder.record_step_start_time(0)
        wait_until(lambda: "cannot write" in caplog.text)
    path.unlink()
    with goodput_job(settings):
        pass
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED", "JOB_START", "SUCCEEDED"]
