"""The procedures of docs/operations.md. A seek is a backlog of messages read before."""

import shutil

import pytest

from goodstream.protos.events_pb2 import EventBatch
from support.ledgers import batch, events_of, on_time, replayed
from support.simulated.simulator import EPOCH, SimulatedJob
from support.streaming import stream, training

HOUR = 3_600
SEND_SECONDS = 1_800
SLOW = {"tick_seconds": HOUR, "grace_seconds": 600}

# Five hours, with a rollback in the first.
JOB = SimulatedJob(step_seconds=20).start().train(120, save_every=50).crash(600)
EVENTS = events_of(JOB.start(100).train(760, save_every=50).finish())
RESTART = JOB.now + HOUR


def published(since=0, until=2**40):
    batches = {}
    for seconds, event in on_time(EVENTS):
        batches.setdefault((seconds // SEND_SECONDS + 1) * SEND_SECONDS, []).append(event)
    return [
        (sent, batch(events).SerializeToString())
        for sent, events in batches.items()
        if since <= sent < until
    ]


def new_pipeline(messages, bucket):
    """Its first snapshot, and that of `replay`."""
    result = stream(messages, RESTART + HOUR, start=RESTART, bucket=str(bucket), **SLOW)
    first = result.snapshots[0]
    return first, replayed(EVENTS, first.as_of)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A bucket whose ledger has the first four hours."""
    folder = tmp_path_factory.mktemp("stopped")
    stream(published(until=EPOCH + 4 * HOUR), EPOCH + 4 * HOUR, bucket=str(folder), **SLOW)
    return folder


@pytest.fixture
def bucket(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "bucket")


def test_a_short_seek_fills_in_what_the_backup_lacks(bucket):
    got, expected = new_pipeline(published(since=EPOCH + 3.5 * HOUR), bucket)
    assert got == expected
    assert got.cumulative.steps_lost == 20


@pytest.mark.slow
def test_a_seek_past_the_horizon_changes_no_figure(bucket):
    got, expected = new_pipeline(published(), bucket)
    # Until the job has been counted again, the oldest repeats cannot be told from late events.
    assert {each.kind for each in got.warnings} <= {"late_events"}
    del got.warnings[:]
    assert got == expected


@pytest.mark.slow
def test_a_drain_at_any_point_between_ticks_ends_and_reports_no_downtime(tmp_path):
    # Six jobs tick at six points in the minute, and last sent between 0 and 30 s ago.
    drain = EPOCH + 120
    messages = [
        message
        for index in range(6)
        for message in training(f"job-{index}", EPOCH + 5 * index, 150)
        if message[0] <= drain
    ]
    snapshots = stream(messages, drain, bucket=str(tmp_path)).snapshots
    last = {each.job: each for each in snapshots}
    assert [each.state for each in last.values()] == ["training"] * 6
    assert min(each.cumulative.goodput_percent for each in last.values()) > 99
    assert max(each.as_of for each in snapshots) <= drain - 30
    assert len(list((tmp_path / "ledgers").iterdir())) == 6


@pytest.mark.parametrize("backlog_seconds", [280, 900])
@pytest.mark.slow
def test_a_drain_with_a_backlog_reports_no_downtime(tmp_path, backlog_seconds):
    read_until = EPOCH + 120
    snapshots = stream(
        training("job", EPOCH, 120),
        read_until + backlog_seconds,
        behind_from=read_until,
        bucket=str(tmp_path),
    ).snapshots
    assert {each.state for each in snapshots} == {"training"}
    assert {each.cumulative.goodput_percent for each in snapshots} == {100}


def test_a_drain_before_a_new_pipeline_has_caught_up_reports_no_downtime(tmp_path):
    read, start = training("job", EPOCH, 120), EPOCH + 3_000
    result = stream(read, start + 100, start=start, behind_from=start + 0.001, bucket=str(tmp_path))
    assert [each.state for each in result.snapshots] == []
    assert (tmp_path / "ledgers/job.pb").exists()


def test_a_drain_with_a_backlog_leaves_nothing_false_in_the_ledger(tmp_path):
    messages = training("job", EPOCH, 300)
    read = [message for message in messages if message[0] < EPOCH + 60]
    stream(read, EPOCH + 300, bucket=str(tmp_path))

    after = stream(messages[len(read) :], EPOCH + 360, start=EPOCH + 300, bucket=str(tmp_path))
    events = [each for _, data in messages for each in EventBatch.FromString(data).events]
    first = after.snapshots[0]
    assert first.state == "training"
    assert first == replayed(events, first.as_of)
