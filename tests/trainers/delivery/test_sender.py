import time
import tracemalloc

import grpc
import pytest

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.delivery import sender as sender_module
from goodstream.trainers.delivery.event_queue import MAX_ENTRIES
from goodstream.trainers.delivery.sender import Sender
from support.trainers import (
    TOPIC,
    Event,
    FlakyTopic,
    of_kind,
    read_batches,
    read_events,
    sender_threads,
    story,
    wait_until,
)

HOUR_SECONDS = 3600


@pytest.fixture
def topic(monkeypatch):
    with FlakyTopic() as server:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.host)
        yield server


@pytest.fixture
def make():
    made = []

    def make(address, interval_seconds=HOUR_SECONDS, **options):
        settings = EventBatch.JobSettings(heartbeat_micros=round(interval_seconds * 1e6))
        made.append(Sender("job", str(address), settings, **options))
        return made[-1]

    yield make
    for sender in made:
        sender.stop(0.1)
    wait_until(lambda: not sender_threads())


def add_steps(sender, steps):
    for step in steps:
        sender.add(Event.STEP_START, 1_000 + step, step)


def test_events_are_packed_into_one_batch(make, path):
    sender = make(path)
    add_steps(sender, range(500))
    assert sender.stop(60)
    (batch,) = read_batches(path)
    assert (batch.job, story(batch.events)) == ("job", list(range(500)))
    assert not sender_threads()


def test_it_works_again_after_a_stop(make, path):
    sender = make(path)
    for step in range(20):
        add_steps(sender, [step])
        assert sender.stop(60)
    assert story(read_events(path)) == list(range(20))


@pytest.mark.parametrize(("count", "hurry"), [(1, True), (5_000, False)])
def test_urgent_or_many_events_do_not_wait_for_the_interval(make, path, count, hurry):
    sender = make(path)
    add_steps(sender, range(count))
    if hurry:
        sender.hurry()
    wait_until(lambda: read_events(path))


def test_heartbeats_and_settings_repeat_until_the_job_ends(make, path, monkeypatch):
    monkeypatch.setattr(sender_module, "_SETTINGS_PERIOD_SECONDS", 0.05)
    sender = make(path, interval_seconds=0.01)
    sender.start_job(1)
    wait_until(lambda: len(of_kind(read_events(path), Event.SETTINGS)) >= 3)
    sender.end_job(Event.SUCCEEDED)
    stopped_micros = time.time_ns() // 1000
    for step in range(3):
        add_steps(sender, [step])
        wait_until(lambda step=step: step in story(read_events(path)))

    beats = of_kind(read_events(path), Event.HEARTBEAT)
    assert len(beats) >= 2
    assert max(beat.time_micros for beat in beats) <= stopped_micros


@pytest.mark.parametrize(("answer", "expected"), [(True, [0, 1]), (False, [])])
def test_events_are_held_until_it_is_known_who_publishes(make, path, answer, expected):
    answers = [None]
    sender = make(path, may_publish=lambda: answers[-1])
    add_steps(sender, range(2))
    assert not sender.flush(60)
    assert not path.exists()
    answers.append(answer)
    assert sender.flush(60)
    assert story(read_events(path)) == expected


def test_nothing_is_lost_while_the_endpoint_is_down(make, monkeypatch):
    with FlakyTopic() as before:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", before.host)
        sender = make(TOPIC)
        add_steps(sender, range(10))
        assert sender.flush(60)
    add_steps(sender, range(10, 20))
    assert not sender.flush(0.3)
    with FlakyTopic(port=int(before.host.rpartition(":")[2])) as after:
        assert sender.stop(60)
    assert story(before.events() + after.events()) == list(range(20))


def test_a_slow_endpoint_gets_everything(make, topic):
    topic.mode = "slow"
    sender = make(TOPIC, interval_seconds=0.01)
    add_steps(sender, range(5_000))
    assert sender.stop(60)
    assert story(topic.events()) == list(range(5_000))


def test_it_warns_once_and_keeps_trying(make, topic, caplog):
    topic.mode = grpc.StatusCode.PERMISSION_DENIED
    sender = make(TOPIC, interval_seconds=0.01)
    add_steps(sender, range(100))
    wait_until(lambda: len(topic.refused) >= 3)
    topic.mode = "up"
    wait_until(lambda: story(topic.events()) == list(range(100)))
    (warning,) = [record for record in caplog.records if record.name == "goodstream"]
    assert "403 refused by the test" in warning.getMessage()


def test_stops_share_one_deadline_in_an_outage(make, topic, caplog):
    topic.mode = "mute"
    sender = make(TOPIC)
    add_steps(sender, range(3))
    assert not sender.stop(0.2)
    assert "gave up on the last events after 0.2 s" in caplog.text
    wait_until(lambda: not sender_threads())
    topic.mode = "up"
    # It would succeed if it waited again.
    assert not sender.stop(60)
    assert sender.flush(60)


@pytest.mark.slow
def test_memory_is_bounded_while_the_endpoint_is_mute(make, topic):
    topic.mode = "mute"
    sender = make(TOPIC)
    sender.add(Event.JOB_START, 1)
    assert not sender.flush(0.1)
    count = 7 * MAX_ENTRIES
    tracemalloc.start()
    add_steps(sender, range(count))
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    topic.mode = "up"
    assert sender.stop(60)

    assert held_bytes < 20e6  # All of them would take 48 MB.
    steps = {event.step for event in of_kind(topic.events(), Event.STEP_START)}
    dropped = sum(event.count for event in of_kind(topic.events(), Event.DROPPED))
    assert len(steps) + dropped == count
    assert {0, count - 1} <= steps
    assert of_kind(topic.events(), Event.JOB_START)
