"""Real Orbax saves and restores, in a loop that has only the recorder."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from goodstream.trainers import goodput_job, setup_checkpoint_logger
from support.launched import RESTORING, SAVING, run, snapshots, under_exec
from support.trainers import Event, of_kind, read_batches, read_events, story, without_save_waits

STATE = {"a": np.ones(3)}
SAVED_AND_RESTORED = ["JOB_START", "CHECKPOINT_SAVE", "CHECKPOINT_RESTORE", "SUCCEEDED"]

RESTORES_FIRST = """
import sys, numpy, orbax.checkpoint as ocp
state = {"a": numpy.ones(3)}
with ocp.CheckpointManager(sys.argv[1]) as manager:
    manager.restore(5, args=ocp.args.StandardRestore(state))
    from goodstream.trainers import goodput_job
    with goodput_job({"run_name": "job"}) as recorder:
        recorder.record_step_start_time(5)
        recorder.record_step_result(5, 0.5)
        manager.save(6, args=ocp.args.StandardSave(state))
"""


def told(path):
    return story(without_save_waits(read_events(path)))


def figures(path):
    (snapshot,) = snapshots(path)
    return snapshot["cumulative"]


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
    events = without_save_waits(read_events(path))
    assert story(events) == SAVED_AND_RESTORED
    (save,) = of_kind(events, Event.CHECKPOINT_SAVE)
    assert (save.step, save.checkpoint.blocking_micros > 0) == (5, True)


def test_the_users_own_logger_still_gets_its_entries(settings, path, use_manager):
    entries = []
    use_manager(settings, SimpleNamespace(log_entry=entries.append))
    assert [entry["event_type"] for entry in entries] == ["save", "restore"]
    assert told(path) == SAVED_AND_RESTORED


def test_with_our_logger_too_each_counts_once_under_the_jobs_name(settings, path, use_manager):
    config = settings | {"enable_checkpoint_cloud_logger": True, "goodput_job_name": "dag"}
    use_manager(config, setup_checkpoint_logger(config))
    assert told(path) == SAVED_AND_RESTORED
    assert {batch.job for batch in read_batches(path)} == {"dag"}


def test_maxtexts_flag_turns_them_off(settings, path, use_manager):
    config = settings | {"enable_checkpoint_cloud_logger": False}
    assert setup_checkpoint_logger(config) is None
    use_manager(config)
    assert told(path) == ["JOB_START", "SUCCEEDED"]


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
    assert figures(path)["checkpoint_saves"] == 1


def test_inside_the_recorders_blocks_they_count_once(settings, path, ocp, tmp_path):
    with goodput_job(settings) as recorder, ocp.StandardCheckpointer() as checkpointer:
        with recorder.saving(7):
            for name in "model", "optimizer":
                checkpointer.save(tmp_path / name, STATE)
            checkpointer.wait_until_finished()
        with recorder.restoring():
            checkpointer.restore(tmp_path / "model", STATE)
    assert told(path) == SAVED_AND_RESTORED
    assert of_kind(read_events(path), Event.CHECKPOINT_SAVE)[0].step == 7


def test_a_save_that_orbax_refuses_is_no_checkpoint(settings, path, ocp, tmp_path):
    with goodput_job(settings), pytest.raises(ValueError, match="exists"):
        ocp.PyTreeCheckpointer().save(tmp_path, STATE)
    assert figures(path)["checkpoint_saves"] == 0


@pytest.mark.parametrize("is_at_once", [True, False])
def test_the_wait_for_an_asynchronous_save_is_recorded(settings, path, ocp, tmp_path, is_at_once):
    is_waiting = threading.Event()

    def finish_slowly():
        is_waiting.wait(60)
        time.sleep(0.5)

    options = ocp.AsyncOptions(post_finalization_callback=finish_slowly)
    checkpointer = ocp.StandardCheckpointer(async_options=options)
    with goodput_job(settings) as recorder, checkpointer:
        recorder.record_step_start_time(0)
        checkpointer.save(tmp_path / "saved", STATE)
        if not is_at_once:
            recorder.record_step_start_time(1)
        began = time.time()
        is_waiting.set()
        checkpointer.wait_until_finished()
        waited = time.time() - began
    whole = figures(path)
    assert whole["checkpoint_saves"] == 1
    recorded = (
        whole["badput_seconds"][SAVING]
        if is_at_once
        else whole["custom_badput_seconds"]["save_wait"]
    )
    assert recorded > waited / 2


def test_a_save_on_another_thread_holds_nothing_up(settings, path, ocp, tmp_path):
    with goodput_job(settings), ThreadPoolExecutor() as pool:
        pool.submit(ocp.PyTreeCheckpointer().save, tmp_path / "saved", STATE).result()
    assert told(path) == ["JOB_START", "SUCCEEDED"]


def test_the_newer_api(settings, path, tmp_path):
    from orbax.checkpoint.experimental import v1

    with goodput_job(settings), v1.training.Checkpointer(tmp_path / "saved") as checkpointer:
        checkpointer.save(5, STATE)
        checkpointer.load(5)
    assert told(path) == SAVED_AND_RESTORED


def test_the_newer_apis_functions_also_if_they_were_imported_by_name(settings, path, tmp_path):
    from orbax.checkpoint.experimental.v1 import load, save

    with goodput_job(settings):
        began = time.time()
        save(tmp_path / "saved", STATE)
        seconds = time.time() - began
        assert list(load(tmp_path / "saved")["a"]) == [1, 1, 1]
    assert told(path) == SAVED_AND_RESTORED
    whole = figures(path)
    assert whole["checkpoint_saves"] == 1
    assert whole["badput_seconds"][SAVING] > seconds / 2 - 0.01


@pytest.mark.slow
def test_under_exec_a_restore_before_the_scripts_job_counts(path, ocp, tmp_path):
    with ocp.CheckpointManager(tmp_path / "saved") as manager:
        manager.save(5, args=ocp.args.StandardSave(STATE))
    output = run(*under_exec(path), sys.executable, "-c", RESTORES_FIRST, tmp_path / "saved")
    assert "goodstream" not in output
    assert len(of_kind(read_events(path), Event.CHECKPOINT_RESTORE)) == 1
    (job,) = snapshots(path)
    whole = job["cumulative"]
    assert (job["state"], job["disruptions"], whole["checkpoint_saves"]) == ("finished", 0, 1)
    assert whole["badput_seconds"][RESTORING] > 0
