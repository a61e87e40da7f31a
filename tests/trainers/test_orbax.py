"""Real Orbax saves and restores, in a loop that has only the recorder."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from goodstream.trainers import goodput_job, setup_checkpoint_logger
from support.trainers import Event, of_kind, read_batches, read_events, story

STATE = {"a": np.ones(3)}
SAVED_AND_RESTORED = ["JOB_START", "CHECKPOINT_SAVE", "CHECKPOINT_RESTORE", "SUCCEEDED"]


@pytest.fixture
def ocp():
    import orbax.checkpoint

    return orbax.checkpoint


@pytest.fixture
def use_manager(ocp, tmp_path):
    """The manager is made before the job starts. Only the first save is due."""

    def use(config, logger=None):
        options = ocp.CheckpointManagerOptions(save_interval_steps=5)
        manager = ocp.CheckpointManager(tmp_path / "saved", options=options, logger=logger)
        with goodput_job(config), manager:
            saved = [manager.save(step, args=ocp.args.StandardSave(STATE)) for step in (5, 6)]
            manager.wait_until_finished()
            restored = manager.restore(5, args=ocp.args.StandardRestore(STATE))
        assert (saved, list(restored["a"])) == ([True, False], [1, 1, 1])

    return use


def test_they_are_recorded_with_no_logger(settings, path, use_manager):
    use_manager(settings)
    events = read_events(path)
    assert story(events) == SAVED_AND_RESTORED
    (save,) = of_kind(events, Event.CHECKPOINT_SAVE)
    assert (save.step, save.checkpoint.blocking_micros > 0) == (5, True)


def test_the_users_own_logger_still_gets_its_entries(settings, path, use_manager):
    entries = []
    use_manager(settings, SimpleNamespace(log_entry=entries.append))
    assert [entry["event_type"] for entry in entries] == ["save", "restore"]
    assert story(read_events(path)) == SAVED_AND_RESTORED


def test_with_our_logger_too_each_counts_once_under_the_jobs_name(settings, path, use_manager):
    config = settings | {"enable_checkpoint_cloud_logger": True, "goodput_job_name": "dag"}
    use_manager(config, setup_checkpoint_logger(config))
    assert story(read_events(path)) == SAVED_AND_RESTORED
    assert {batch.job for batch in read_batches(path)} == {"dag"}


def test_maxtexts_flag_turns_them_off(settings, path, use_manager):
    config = settings | {"enable_checkpoint_cloud_logger": False}
    assert setup_checkpoint_logger(config) is None
    use_manager(config)
    assert story(read_events(path)) == ["JOB_START", "SUCCEEDED"]


def test_a_checkpointer_counts_once_though_the_loop_times_it_too(settings, path, ocp, tmp_path):
    with goodput_job(settings) as recorder, ocp.StandardCheckpointer() as checkpointer:
        began = time.time()
        checkpointer.save(tmp_path / "saved", STATE)
        recorder.record_checkpoint_save_stats(
            step=1,
            directory="",
            checkpoint_manager_blocking_start_time=began,
            checkpoint_manager_blocking_duration_secs=time.time() - began,
        )
        checkpointer.wait_until_finished()
        checkpointer.restore(tmp_path / "saved", STATE)
    assert story(read_events(path)) == SAVED_AND_RESTORED


def test_a_save_on_another_thread_holds_nothing_up(settings, path, ocp, tmp_path):
    with goodput_job(settings), ThreadPoolExecutor() as pool:
        pool.submit(ocp.PyTreeCheckpointer().save, tmp_path / "saved", STATE).result()
    assert story(read_events(path)) == ["JOB_START", "SUCCEEDED"]


def test_the_newer_api(settings, path, tmp_path):
    from orbax.checkpoint.experimental import v1

    with goodput_job(settings), v1.training.Checkpointer(tmp_path / "saved") as checkpointer:
        checkpointer.save(5, STATE)
        checkpointer.load(5)
    assert story(read_events(path)) == SAVED_AND_RESTORED
