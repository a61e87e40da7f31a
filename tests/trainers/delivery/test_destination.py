import base64
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION, MAX_MESSAGE_BYTES
from goodstream.trainers.delivery.destination import (
    DestinationError,
    check_address,
    open_destination,
)
from support.trainers import TOPIC, Event, FlakyTopic, read_batches, wait_until


def batch(job="job"):
    return EventBatch(job=job, events=[Event(kind=Event.STEP_START, time_micros=1, step=7)])


@pytest.fixture
def topic(monkeypatch):
    with FlakyTopic() as server:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.host)
        yield server


@pytest.mark.parametrize(
    "address",
    [
        "",
        "projects/p/topic/events",
        "project/p/topics/events",
        "Projects/p/Topics/events",
        "/projects/p/topics/events",
        "projects/p/topics/events/",
        "projects//topics/events",
        "projects/p/subscriptions/events",
        "projects/p",
        "topics/events",
        "my-project/topics/events",
        "//pubsub.googleapis.com/projects/p/topics/events",
        "gs://bucket/events.jsonl",
        "https://example.com/events",
        "a\0b",
    ],
)
def test_a_mistyped_topic_or_url_is_not_taken_for_a_file(address):
    with pytest.raises(ValueError, match="projects/PROJECT/topics/TOPIC"):
        open_destination(address)


@pytest.mark.parametrize(
    "address",
    [
        "projects/example.com:p/topics/a-b_c.d",
        "events.jsonl",
        "./projects/p/topics/t",
        "/projects/team/events.jsonl",
        "/home/me/projects/x/topics/events.jsonl",
        "runs/09:30 é/events",
    ],
)
def test_good_addresses_lose_only_their_surrounding_space(address):
    assert check_address(f" {address}\r\n") == address


def test_a_file_gets_one_line_a_batch_with_the_job_first(tmp_path):
    path = tmp_path / "new" / "events.jsonl"
    sent = batch('é "x"\n')
    before_micros = time.time_ns() // 1000
    open_destination(str(path)).send(sent, 1)

    encoded = base64.b64encode(sent.SerializeToString()).decode()
    assert path.read_text() == f'{{"job":"é \\"x\\"\\n","event_batch":"{encoded}"}}\n'
    assert sent.version == EVENTS_VERSION
    assert sent.sent_micros >= before_micros


def test_a_line_cut_short_by_a_kill_does_not_spoil_the_next(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"job":"old","event_b')
    open_destination(str(path)).send(batch(), 1)
    cut, whole = path.read_text().splitlines()
    assert cut == '{"job":"old","event_b'
    assert whole.startswith('{"job":"job",')


def test_a_relative_path_stays_put_when_the_directory_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    destination = open_destination("events.jsonl")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    destination.send(batch(), 1)
    assert len(read_batches(tmp_path / "events.jsonl")) == 1


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(DestinationError, match=f"{tmp_path}.*symbolic links"):
        open_destination(str(tmp_path / "loop")).send(batch(), 1)


@pytest.mark.parametrize("address", ["{}", "{}/new/"])
def test_in_a_folder_each_writer_has_a_file_of_its_own(tmp_path, address):
    first, second = (open_destination(address.format(tmp_path)) for _ in range(2))
    for destination in first, second, first:
        destination.send(batch(), 1)
    assert sorted(len(read_batches(path)) for path in tmp_path.rglob("*.jsonl")) == [1, 2]


def test_a_batch_over_the_limit_is_refused(tmp_path):
    with pytest.raises(DestinationError, match="over the limit"):
        open_destination(str(tmp_path / "events")).send(batch("x" * MAX_MESSAGE_BYTES), 1)


def test_each_retry_carries_a_fresh_send_time(topic):
    topic.mode = grpc.StatusCode.UNAVAILABLE
    destination = open_destination(TOPIC)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(destination.send, batch(), 60)
        wait_until(lambda: topic.refused)
        topic.mode = "up"
        sending.result()
    destination.close()
    (arrived,) = topic.batches
    assert arrived.events == batch().events
    assert arrived.sent_micros > topic.refused[-1].sent_micros


def test_a_permanent_error_is_reported_without_a_retry(topic):
    topic.mode = grpc.StatusCode.PERMISSION_DENIED
    with pytest.raises(DestinationError, match=f"{TOPIC}: 403 refused by the test"):
        open_destination(TOPIC).send(batch(), 60)
    assert len(topic.refused) == 1


def test_a_mute_topic_times_out(topic):
    topic.mode = "mute"
    with pytest.raises(DestinationError, match=r"(?i)deadline"):
        open_destination(TOPIC).send(batch(), 0.2)
