import base64
import itertools
import json

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from goodstream.pipeline.graph import compute_results, write_results
from goodstream.pipeline.settings import Settings
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.limits import EVENTS_VERSION
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from goodstream.storage.snapshots import snapshot_object
from support.ci import START, shard
from support.streaming import Event, batch, stream, training


@pytest.fixture
def bucket(tmp_path):
    return str(tmp_path)


def ended(job, seconds):
    return seconds, batch(job, (seconds, Event.JOB_END))


def ci_run(hour, seconds):
    event = shard(hour, {"m.C.t": seconds})
    payload = EventBatch(version=EVENTS_VERSION, ci_shard=event).SerializeToString()
    return event.run_micros / 1e6, payload


def test_ticks_go_on_each_minute_through_silence_and_repeats_change_nothing(bucket):
    first, later = training("a", START, 300), training("a", START + 900, 300, first_step=300)
    repeats = [(seconds + 660, payload) for seconds, payload in training("b", START, 300)]
    twin = training("b", START, 300) + repeats + training("b", START + 900, 300, first_step=300)
    messages = [*first, *later, *twin, ended("a", START + 1200), ended("b", START + 1200)]
    result = stream(messages, START + 3000, bucket=bucket)

    a, b = ([each for each in result.snapshots if each.job == job] for job in "ab")
    assert {round(y.as_of - x.as_of, 3) for x, y in itertools.pairwise(a)} == {60}
    assert a[0].as_of % 60 != b[0].as_of % 60
    silent = [each.cumulative.goodput_percent for each in a if 400 < each.as_of - START < 800]
    assert silent == sorted(set(silent), reverse=True)
    assert len(silent) >= 6
    assert a[-1].cumulative == b[-1].cumulative
    assert b[-1].disruptions == 0


def test_the_last_tick_includes_the_end_and_saves_the_ledger(bucket):
    result = stream([*training("a", START, 90), ended("a", START + 90)], START + 900, bucket=bucket)
    assert [tick.last for tick in result.ticks][-2:] == [False, True]
    final = result.snapshots[-1]
    assert (final.state, final.cumulative.elapsed_seconds) == ("finished", 90)
    assert final.as_of < START + 150
    assert open_bucket(bucket).list("ledgers/") == ["ledgers/a.pb"]


@pytest.mark.slow
def test_a_drain_reports_no_future_and_the_next_pipeline_carries_on(bucket):
    before = stream(training("a", START, 600), START + 600, bucket=bucket)
    assert {each.state for each in before.snapshots} <= {"starting", "training"}
    assert before.snapshots[-1].as_of <= START + 600

    # A backlog is waiting, and must not look like downtime.
    backlog = [*training("a", START + 600, 600, first_step=600), ended("a", START + 1200)]
    after = stream(backlog, START + 2000, start=START + 1300, bucket=bucket)
    (final,) = after.snapshots
    assert final.cumulative.elapsed_seconds == 1200
    assert final.cumulative.goodput_percent > 99.9


def test_a_new_pipeline_ticks_for_jobs_that_are_down_but_not_for_finished_ones(bucket):
    messages = [
        *training("down", START, 60),
        *training("done", START, 60),
        ended("done", START + 60),
    ]
    for tick in stream(messages, START + 300, bucket=bucket).ticks:
        stored = snapshot_object(tick.job)
        open_bucket(bucket).write(stored.name, stored.data)
    open_bucket(bucket).write("jobs/notes.json", b"[]")

    snapshots = stream([], START + 600, start=START + 400, bucket=bucket).snapshots
    assert {each.job for each in snapshots} == {"down"}
    assert snapshots[-1].cumulative.elapsed_seconds == pytest.approx(snapshots[-1].as_of - START)


def test_jobs_that_resume_together_back_up_in_turns_within_five_minutes(bucket, tmp_path):
    jobs, resumed = [f"job-{number}" for number in range(20)], START + 3_000
    stream([x for job in jobs for x in training(job, START, 30)], START + 90, bucket=bucket)
    backed_up = []

    def count():
        ledgers = (tmp_path / "ledgers").iterdir()
        backed_up.append(sum(each.stat().st_mtime > resumed for each in ledgers))

    looks = [(resumed + 30 + 60 * minute, count) for minute in range(1, 8)]
    messages = [x for job in jobs for x in training(job, resumed, 30, first_step=30)]
    stream(messages, resumed + 500, start=resumed, between=looks, bucket=bucket)
    assert backed_up[-1] == len(jobs)
    assert max(b - a for a, b in itertools.pairwise([0, *backed_up])) < len(jobs) / 2


def test_ticks_stop_after_a_day_of_silence(bucket):
    result = stream(training("a", START, 60), START + 400_000, bucket=bucket, tick_seconds=3600)
    assert result.ticks[-1].last
    assert 86_400 <= result.snapshots[-1].as_of - START <= 86_400 + 3_660


def test_a_newer_ledger_is_left_alone_and_its_events_are_kept(bucket, tmp_path):
    newer = LedgerState(version=99).SerializeToString()
    open_bucket(bucket).write(layout.ledger("a"), newer, START - 1)
    held = training("a", START, 60)
    result = stream([*held, *training("b", START, 60)], START + 300, bucket=bucket)

    assert (tmp_path / "ledgers/a.pb").read_bytes() == newer
    assert {each.job for each in result.snapshots} == {"b"}
    assert all("ledgers/a.pb: the ledger has format" in each["cause"] for each in result.rejects)
    kept = [EventBatch.FromString(base64.b64decode(x["payload_base64"])) for x in result.rejects]
    assert sum(len(each.events) for each in kept) == 61


@pytest.mark.slow
def test_an_outage_delays_a_returning_job_and_loses_none_of_its_history(bucket, tmp_path):
    stream(training("a", START, 300), START + 300, bucket=bucket)
    aside = tmp_path.with_name(f"{tmp_path.name}-aside")
    result = stream(
        [*training("a", START + 300, 300, first_step=300), ended("a", START + 600)],
        START + 900,
        between=[
            (START + 301, lambda: tmp_path.rename(aside)),
            (START + 700, lambda: aside.rename(tmp_path)),
        ],
        bucket=bucket,
    )
    assert result.snapshots[0].as_of > START + 600
    assert result.snapshots[-1].cumulative.elapsed_seconds == 600
    assert result.rejects == []


def test_state_stays_until_its_backup_is_written(bucket, tmp_path):
    obstacle = tmp_path / "ledgers"

    def unblock():
        obstacle.unlink()
        (tmp_path / "aside").rename(obstacle)

    def block():
        obstacle.rename(tmp_path / "aside")
        obstacle.touch()

    messages = [*training("a", START, 150), ended("a", START + 150)]
    stream(
        messages, START + 900, between=[(START + 100, block), (START + 500, unblock)], bucket=bucket
    )
    again = stream([messages[0]], START + 1200, start=START + 1000, bucket=bucket)
    assert [each.state for each in again.snapshots] == ["finished"]


def test_a_baseline_is_written_at_the_first_tick_after_a_run_and_only_then(bucket, tmp_path):
    path = tmp_path / "baselines/unit.json"
    seen = []

    def look():
        seen.append((json.loads(path.read_bytes())["unit::m.C.t"], path.stat().st_mtime))

    result = stream(
        [ci_run(0, 10), ci_run(0.1, 30)],
        START + 600,
        between=[(START + seconds, look) for seconds in (70, 350, 430)],
        bucket=bucket,
    )
    assert seen[0] == seen[1]
    assert seen[0][0] == 10
    assert START + 360 < seen[2][1] <= START + 420
    figures = result.ticks[-1].suite.windows[3600]
    assert (figures.runs, figures.last_seconds, figures.mean_seconds) == (2, 30, 20)


def test_bad_messages_are_kept_and_the_good_part_of_a_batch_counts(bucket):
    mixed = batch("a", (START, Event.JOB_START), (START + 10**7, Event.STEP_START, 1))
    result = stream([(START, b"\xff\xfe"), (START + 1, mixed)], START + 200, bucket=bucket)
    assert [
        (base64.b64decode(each["payload_base64"]), each["time"]) for each in result.rejects
    ] == [
        (b"\xff\xfe", START),
        (mixed, START + 1),
    ]
    assert result.snapshots[-1].started_at == START


def test_the_stateful_steps_run_on_the_fn_api_as_on_dataflow(bucket, tmp_path):
    messages = [*training("a", START, 90), ended("a", START + 90), (START, b"\xff")]
    settings = Settings(bucket, clock=lambda seconds: min(seconds, START + 900), sink_shards=4)
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        payloads = (
            pipeline
            | beam.Create(messages)
            | beam.MapTuple(lambda seconds, data: beam.window.TimestampedValue(data, seconds))
        )
        write_results(*compute_results(payloads, settings), settings)
    snapshot = json.loads((tmp_path / "jobs/a.json").read_bytes())
    assert (snapshot["state"], snapshot["cumulative"]["elapsed_seconds"]) == ("finished", 90)
    assert len(open_bucket(bucket).list("rejects/")) == 1
