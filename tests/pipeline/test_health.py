import json

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from goodstream.pipeline.health import TrackHealth
from goodstream.pipeline.second_pipeline import (
    note_announcements,
    note_stored_heartbeat,
    sender_of,
    take_identity,
)
from goodstream.pipeline.settings import Settings
from goodstream.protos.health_pb2 import Health, HealthProgress
from goodstream.protos.stream_pb2 import BucketObject, Report
from goodstream.storage.rejects import reject
from goodstream.storage.snapshots import snapshot_object

START = 1_800_000_000


@pytest.fixture
def run(tmp_path):
    def heartbeats(start, until, rejects=(), bucket=tmp_path, **settings):
        """Drained at `until`. The last heartbeat is stored, as the sink would."""
        settings = Settings(str(bucket), clock=lambda at: min(max(start, at), until), **settings)
        out = tmp_path / "ticks"
        out.write_text("")

        def keep(tick):
            with out.open("a") as lines:
                print(tick.SerializeToString().hex(), file=lines)

        with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
            _ = (
                pipeline
                | beam.Create([reject(*each).SerializeToString() for each in rejects])
                | beam.Map(lambda data: BucketObject.FromString(data))
                | TrackHealth("projects/p/subscriptions/events", settings)
                | beam.Map(keep)
            )
        ticks = [Report.FromString(bytes.fromhex(line)) for line in out.read_text().split()]
        beats = [tick.health for tick in ticks]
        for stored in map(snapshot_object, beats[-1:]):
            (tmp_path / stored.name).write_bytes(stored.data)
        return beats

    return heartbeats


@pytest.mark.parametrize(("tick_seconds", "period"), [(1, 5), (3_600, 60)])
def test_the_heartbeat_needs_no_message_and_ends_at_a_drain(run, tick_seconds, period):
    beats = run(START, START + 121, tick_seconds=tick_seconds)
    times = [each.as_of - START for each in beats]
    assert list(map(round, times[:3])) == [0, period, 2 * period]
    assert times == sorted(set(times))
    assert times[-1] == pytest.approx(121, abs=0.1)
    assert [each.stopped for each in beats] == [False] * (len(beats) - 1) + [True]
    assert (beats[0].subscription, beats[0].HasField("last_reject_at")) == ("events", False)


def test_rejects_are_counted_once_across_restarts_in_an_object_that_stays_small(run, tmp_path):
    flood = [(b"x", f"{index} {'long' * 500}", START - 300 + index) for index in range(200)]
    assert run(START, START + 10, flood * 2)[-1].rejects == 200
    last = run(START + 100, START + 200, [*flood, (b"", "new", START + 50)])[-1]
    assert (last.rejects, round(last.last_reject_at)) == (201, START + 100)
    assert [each.cause[:3] for each in last.newest_rejects[-3:]] == ["198", "199", "new"]
    stored = (tmp_path / "health.json").read_bytes()
    assert (json.loads(stored)["version"], len(stored) < 5_000) == (1, True)


@pytest.mark.parametrize("damage", [b"\xff", b"[]", b"7", b'{"version": 1, "rejects": "many"}'])
def test_a_damaged_object_only_restarts_the_count(run, tmp_path, damage):
    (tmp_path / "health.json").write_bytes(damage)
    assert run(START, START + 10, [(b"", "empty", START)])[-1].rejects == 1


def test_an_unreadable_bucket_is_not_taken_for_a_count_of_zero(run, tmp_path):
    assert run(START, START + 10, bucket=tmp_path / "gone") == []


@pytest.mark.parametrize(
    ("stranger", "expected"),
    [
        ([0, 0, 0], [False, False, False]),
        ([30, 30, 30], [False, False, False]),
        ([30, 90, 150], [False, True, True]),
        ([30, *[90] * 7], [False, *[True] * 6, False]),
    ],
    ids=["what was there", "one last write", "a second pipeline", "one that died"],
)
@pytest.mark.parametrize("pipeline_id", ["", "other"], ids=["first release", "this release"])
def test_only_a_heartbeat_that_goes_on_shows_a_second_pipeline(stranger, expected, pipeline_id):
    """After an update, the bucket's heartbeat is the pipeline's own, perhaps without a name."""
    progress, found = HealthProgress(health=Health(as_of=START)), []
    take_identity(progress, START)
    for beat, seconds in enumerate(stranger, 1):
        stored = Health(as_of=START + seconds, pipeline_id=pipeline_id)
        note_stored_heartbeat(progress, stored, START + 60 * beat)
        found.append(progress.health.has_rival)
    assert found == expected


@pytest.mark.parametrize(
    ("sender", "published", "now", "expected"),
    [
        ("other", 60, 61, True),
        ("own", 60, 61, False),
        ("other", -60, 1, False),
        ("other", 60, 400, False),
    ],
    ids=["a second pipeline", "its own", "a predecessor's, read again", "one that has stopped"],
)
def test_only_anothers_recent_announcement_shows_a_second_pipeline(
    sender, published, now, expected
):
    progress = HealthProgress()
    take_identity(progress, START)
    progress.health.pipeline_id = "own"
    text = json.dumps({"goodstream_pipeline": sender, "subscription": "events"})
    received = [Health.Reject(time=START + published, cause=text)]
    note_announcements(progress, received, "events", START + now)
    assert (progress.health.has_rival, progress.health.shares_subscription) == (expected, expected)


def test_a_pipeline_on_another_subscription_of_the_topic_is_not_a_second_one():
    text = json.dumps({"goodstream_pipeline": "other", "subscription": "staging"})
    assert (sender_of(text, "staging"), sender_of(text, "events")) == ("other", None)
