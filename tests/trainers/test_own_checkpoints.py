"""`recorder.saving` and `recorder.restoring`, around checkpoints that a loop writes itself."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from goodstream.trainers import goodput_job
from support.launched import RESTORING, SAVING, snapshots
from support.trainers import Event, of_kind, read_events, story


def test_each_block_is_one_checkpoint_with_its_time(settings, path):
    with goodput_job(settings) as recorder:
        with recorder.restoring():
            time.sleep(0.05)
        for step in range(4, 7):
            recorder.record_step_start_time(step)
            recorder.record_step_result(step, 0.5)
            with recorder.saving(step + 1), recorder.saving(0):
                time.sleep(0.05)
    saves = of_kind(read_events(path), Event.CHECKPOINT_SAVE)
    assert [save.step for save in saves] == [5, 6, 7]
    whole = snapshots(path)[0]["cumulative"]
    assert whole["checkpoint_saves"] == 3
    assert whole["badput_seconds"][SAVING] > 0.14
    assert whole["badput_seconds"][RESTORING] > 0.04


@pytest.mark.parametrize("error", [OSError(28, "full"), StopIteration(), KeyboardInterrupt()])
def test_a_save_that_raises_is_no_checkpoint_and_the_next_one_is(settings, path, error):
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(0)
        with pytest.raises(type(error)) as caught, recorder.saving(1):  # noqa: PT012
            time.sleep(0.05)
            raise error
        assert caught.value is error
        with recorder.saving(2):
            pass
    assert [save.step for save in of_kind(read_events(path), Event.CHECKPOINT_SAVE)] == [2]
    whole = snapshots(path)[0]["cumulative"]
    assert whole["custom_badput_seconds"]["failed_save"] > 0.04


def test_a_restores_error_ends_the_job_as_any_other(settings, path):
    with pytest.raises(FileNotFoundError), goodput_job(settings) as recorder, recorder.restoring():
        raise FileNotFoundError
    assert story(read_events(path)) == ["JOB_START", "CHECKPOINT_RESTORE", "FAILED"]


def test_a_save_in_the_background_counts_and_takes_no_time(settings, path):
    def save():
        with recorder.saving(1):
            time.sleep(0.01)

    with goodput_job(settings) as recorder, ThreadPoolExecutor() as pool:
        recorder.record_step_start_time(0)
        pool.submit(save).result()
    (event,) = of_kind(read_events(path), Event.CHECKPOINT_SAVE)
    assert (event.step, event.checkpoint.blocking_micros) == (1, 0)


@pytest.mark.parametrize("step", [None, -1, 10**30, "last"])
def test_a_bad_step_costs_a_warning_and_the_save_still_counts(settings, path, step, caplog):
    with goodput_job(settings) as recorder, recorder.saving(step):
        pass
    assert story(read_events(path)) == ["JOB_START", "CHECKPOINT_SAVE", "SUCCEEDED"]
    assert len(caplog.records) == 1


def test_with_recording_off_they_only_run_their_blocks(settings, path):
    off = settings | {"enable_goodput_recording": False}
    with goodput_job(off) as recorder, pytest.raises(KeyError), recorder.restoring():  # noqa: SIM117
        with recorder.saving(1):
            raise KeyError
    assert not path.exists()
