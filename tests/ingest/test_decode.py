import json
import random

import pytest

from goodstream.ingest.decode import Decoded, decode
from support.ledgers import Event, batch, checkpoint, event, settings

NOW = 1_780_000_000
GOOD = event(NOW - 5, "STEP_START", step=7)


def log_sink_message(**payload):
    entry = {"insertId": "x", "logName": "projects/p/logs/goodput_a", "jsonPayload": payload}
    return json.dumps(entry).encode()


def test_a_batch_comes_through_with_its_publish_time():
    decoded = decode(batch([GOOD]).SerializeToString(), NOW)
    assert decoded == Decoded(batch([GOOD], published_micros=NOW * 10**6))


def test_spaces_around_a_name_make_no_second_job():
    assert decode(batch([GOOD], job=" a ").SerializeToString(), NOW).batch.job == "a"
    assert decode(log_sink_message(job_name="a\n", job_start_time=NOW), NOW).batch.job == "a"


def test_unknown_fields_are_ignored():
    assert decode(batch([GOOD]).SerializeToString() + b"\xf8\x07\x01", NOW).batch.events == [GOOD]


def test_a_log_sink_message_is_an_event_though_its_step_is_a_float():
    decoded = decode(log_sink_message(job_name="a", step_count=7.0, step_start_time=NOW - 5), NOW)
    assert (decoded.batch.job, decoded.batch.events, decoded.problem) == ("a", [GOOD], None)


@pytest.mark.parametrize("message", [log_sink_message(message="hi"), b'{"textPayload": "hi"}'])
def test_other_log_entries_are_skipped_without_complaint(message):
    assert decode(message, NOW) == Decoded()


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"", "empty"),
        (b"\xff\xfe garbage", "neither an EventBatch"),
        (b"x" * 5_000_001, "the limit is 5000000"),
        (b'{"jsonPayload": ', "not valid JSON"),
        (b"\x08\x63", "format version 99"),
        (batch([GOOD], job="").SerializeToString(), "job name"),
        (batch([GOOD], job="j" * 10_000).SerializeToString(), "10000 characters"),
        (log_sink_message(job_start_time=NOW), "job name"),
        (log_sink_message(job_name="a", job_start_time="NaN"), "job_start_time must be"),
        (log_sink_message(job_name="a", job_start_time=NOW * 1000), "job_start_time must be"),
        (log_sink_message(job_name="a", step_count=1.5, step_start_time=NOW), "whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_rejected_with_its_cause(message, cause):
    decoded = decode(message, NOW)
    assert decoded.batch is None
    assert cause in decoded.problem


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (event(NOW + 7200, "JOB_START"), "2h after its publish time"),
        (event(5, "JOB_START"), "before its publish time"),
        (event(NOW, "STEP_START", step=-1), "step must be"),
        (event(NOW, "CUSTOM_START", name="n" * 201), "201 characters"),
        (event(NOW, "SLICE_COUNTS", slices={"active": 5, "total": 4}), "active slices"),
        (checkpoint("SAVE", NOW, 10**9), "blocking_micros"),
        (settings(NOW, windows_seconds=[0]), "positive"),
        (Event(time_micros=NOW * 10**6, kind=99), "kind 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_event_does_not_take_its_batch_with_it(bad, cause):
    decoded = decode(batch([bad, GOOD]).SerializeToString(), NOW)
    assert decoded.batch.events == [GOOD]
    assert cause in decoded.problem


@pytest.mark.parametrize("sent_micros", [-1, 5, (NOW + 7200) * 10**6, 2**63 - 1])
def test_an_absurd_send_time_is_reported_and_is_no_measure_of_the_clock(sent_micros):
    decoded = decode(batch([GOOD], sent_micros=sent_micros).SerializeToString(), NOW)
    assert decoded.batch == batch([GOOD], published_micros=NOW * 10**6)
    assert "send time" in decoded.problem


def test_damaged_bytes_give_a_batch_or_a_cause():
    chance = random.Random(0)
    whole = batch([GOOD, settings(NOW, labels={"a": "b"}), checkpoint("SAVE", NOW, 2)])
    for _ in range(3000):
        message = bytearray(whole.SerializeToString())
        message[chance.randrange(len(message))] = chance.randrange(256)
        decoded = decode(bytes(message), NOW)
        assert decoded.batch is not None or decoded.problem
