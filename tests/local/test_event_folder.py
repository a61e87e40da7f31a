"""Following a folder of event files."""

import threading

import pytest

from goodstream.local.event_folder import EventFolder
from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage.event_file import format_line
from support.ledgers import batch, steps
from support.simulated.simulator import EPOCH


def line(job, step):
    return format_line(job, batch(steps(EPOCH + step, step, 1), job).SerializeToString())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "events").mkdir()
    return tmp_path / "events"


def append(path, *parts):
    with path.open("ab") as file:
        file.write(b"".join(parts))


def news(folder, publish=None):
    """The messages that a service which has just been started again finds."""
    messages = []
    EventFolder(folder, folder.parent, publish or messages.append).catch_up(threading.Event())
    return messages


def steps_in(messages):
    return [(b.job, [e.step for e in b.events]) for b in map(EventBatch.FromString, messages)]


def test_each_line_is_published_once_and_only_when_it_is_whole(folder):
    append(folder / "a.jsonl", line("a", 0), line("a", 1), line("b", 0), line("a", 2)[:20])
    assert steps_in(news(folder)) == [("a", [0, 1]), ("b", [0])]
    assert news(folder) == []
    append(folder / "a.jsonl", line("a", 2)[20:])
    assert steps_in(news(folder)) == [("a", [2])]
    (folder / "a.jsonl").write_bytes(line("c", 0))
    assert steps_in(news(folder)) == [("c", [0])]


def test_a_damaged_line_goes_on_to_become_a_reject_and_costs_no_other(folder):
    append(folder / "a.jsonl", line("a", 0), b'{"job":"a","eve\n', b"\n", line("a", 1))
    first, damaged, last = news(folder)
    assert (steps_in([first, last]), damaged) == ([("a", [0]), ("a", [1])], b'{"job":"a","eve')


def test_what_could_not_be_published_is_tried_again(folder, caplog):
    def refuse(message):
        raise OSError("the disk is full")

    append(folder / "a.jsonl", line("a", 0))
    news(folder, refuse)
    assert "the disk is full" in caplog.text
    assert steps_in(news(folder)) == [("a", [0])]


def test_a_link_is_not_followed(folder, tmp_path):
    (tmp_path / "private").write_text("a secret\n")
    (folder / "a.jsonl").symlink_to(tmp_path / "private")
    assert news(folder) == []
