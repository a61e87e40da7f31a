"""The recorder for AXLearn, in a stand-in for its trainer."""

import time

import pytest

from support.launched import RESTORING, SAVING, snapshots
from support.simulated import axlearn
from support.trainers import Event, of_kind, read_events, wait_until


@pytest.fixture
def recorder(path):
    return axlearn.initialize("name=fuji", f"destination={path}")


@pytest.fixture
def storage():
    return axlearn.TensorStoreStateStorage()


@pytest.mark.parametrize("uses_contexts", [False, True])
def test_a_job_fails_and_resumes(recorder, storage, path, uses_contexts, caplog):
    def fail_at_seven(step):
        if step == 7:
            time.sleep(0.005)
            raise MemoryError

    def evaluate(step):
        if step == 9:
            time.sleep(axlearn.PAUSE_SECONDS)

    with pytest.raises(MemoryError):
        axlearn.train(recorder, storage, 12, fail_at_seven, uses_contexts)
    # Events of one millisecond have no order.
    time.sleep(0.01)
    axlearn.train(recorder, storage, 12, evaluate, uses_contexts)

    events = read_events(path)
    assert [each.step for each in of_kind(events, Event.STEP_START)] == [*range(7), *range(4, 12)]
    assert len(of_kind(events, Event.TPU_INIT_END)) == 2
    assert len(of_kind(events, Event.DATA_LOADING_END)) == 15
    # Few steps' evaluations are recorded, though each step marks one.
    assert len(of_kind(events, Event.CUSTOM_START)) < 10
    (job,) = snapshots(path)
    whole = job["cumulative"]
    assert (job["job"], job["state"], job["disruptions"]) == ("fuji", "finished", 1)
    assert (job["steps_done"], job["settings"]["target_steps"]) == (12, 12)
    assert (whole["steps_lost"], whole["checkpoint_saves"], job["device_clock"]) == (3, 3, True)
    assert list(whole["custom_badput_seconds"]) == ["eval"]
    assert whole["custom_badput_seconds"]["eval"] > 0.9 * axlearn.PAUSE_SECONDS
    assert whole["badput_seconds"][SAVING] > 2.7 * axlearn.PAUSE_SECONDS
    assert whole["badput_seconds"][RESTORING] > 0.9 * axlearn.PAUSE_SECONDS
    assert not caplog.records


def test_a_long_evaluation_is_known_while_it_goes_on(recorder, storage, path):
    def evaluate(step):
        wait_until(lambda: of_kind(read_events(path), Event.CUSTOM_START))

    axlearn.train(recorder, storage, 1, evaluate)
    events = read_events(path)
    (start,), (end,) = of_kind(events, Event.CUSTOM_START), of_kind(events, Event.CUSTOM_END)
    assert (start.name, end.name, start.time_micros < end.time_micros) == ("eval", "eval", True)


def test_the_keys_of_axlearns_own_recorder_and_ours(storage, path):
    recorder = axlearn.initialize(
        *("upload_dir=gs://bucket/summaries", "upload_interval=20", "jax_backend=proxy"),
        *("rolling_window_size=60,600", "enable_monitoring=false"),
        *(f"goodput_destination={path}", "chips=8", "labels=team=vision"),
    )
    axlearn.train(recorder, storage, 1)
    told = of_kind(read_events(path), Event.SETTINGS)[-1].settings
    assert (told.heartbeat_micros, told.windows_seconds) == (20_000_000, [60, 600])
    assert (told.pathways, told.skip_monitoring) == (True, True)
    assert (told.chips, told.labels) == (8, {"team": "vision"})
    assert snapshots(path)[0]["job"].startswith("runs-fuji-")


@pytest.mark.parametrize(
    ("item", "words"),
    [("name", "KEY=VALUE"), ("nmae=a", "nmae.*no such setting"), ("chips=x", "goodput_chips")],
)
def test_a_bad_spec_is_refused_at_start_up(item, words):
    with pytest.raises(ValueError, match=words):
        axlearn.initialize(item)


def test_without_a_destination_training_goes_on(storage):
    axlearn.train(axlearn.initialize("name=fuji"), storage, 4)
    assert storage.step == 4
