"""Files that version 1 wrote. They are never regenerated: see protos/versions.py.

The job took 345 steps of 30 minutes that were kept and 20 that were lost to a crash, over seven
days, so its ledger has time at every resolution. The ledger stops five steps before the end.
The flavor had three runs, in which test `a` took 10, 30 and 14 s and test `b` 1, 2 and 3 s.
"""

import base64
import json
import shutil
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from goodstream.accounting.ledger import Ledger
from goodstream.ci.baseline import load_baseline
from goodstream.common.as_json import from_dict
from goodstream.ingest.reader import LogError
from goodstream.ingest.replay import Replay
from goodstream.pipeline import graph, health, windows
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.sinks import outbox
from goodstream.pipeline.suites import SuiteHistory
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.health_pb2 import HealthProgress
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import (
    BucketObject,
    KeyProgress,
    MonitoringMemory,
    OutboxProgress,
    Report,
)
from goodstream.results import Jobs
from goodstream.storage.bucket import BucketError
from goodstream.storage.rejects import reject
from goodstream.storage.results import Results
from support.ledgers import OPTIONS, Event, batch, event, span
from support.read_logs import open_logs
from support.streaming import training

V1 = Path(__file__).parent / "v1"
BUCKET = V1 / "bucket"
START = 1_780_000_000
END = START + 661_638.667


def assert_the_job(snapshot):
    life = snapshot.cumulative
    assert (snapshot.job, snapshot.state, snapshot.disruptions) == ("job", "finished", 1)
    assert (life.elapsed_seconds, life.productive_seconds) == (661_638.667, 345 * 1_800)
    assert (life.steps_completed, life.steps_lost, life.checkpoint_saves) == (345, 20, 6)
    assert dict(life.badput_seconds) == {
        "WASTED_PROGRESS_FROM_DISRUPTION": 20 * 1_800,
        "INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION": 3_600,
        "CUSTOM_BADPUT_EVENTS": 600,
        "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME": 6 * 60,
        "UNPRODUCTIVE_CHECKPOINT_RESTORE_TIME": 6.667,
        "TPU_INITIALIZATION": 2 * 20,
        "TRAINING_PREP": 2 * 10,
        "DATA_LOADING_SYNC": 2 * 5,
        "OTHER": 2 * 1,
    }
    assert dict(life.custom_badput_seconds) == {"eval": 600}
    # The last day holds the 45 steps since the restart.
    assert snapshot.windows[86_400].goodput_percent == 100 * 45 / 48


def assert_the_flavor(snapshot):
    day = snapshot.windows[86_400]
    assert (snapshot.flavor, snapshot.last_run_at) == ("unit", START + 2 * 3_600)
    assert (day.runs, day.last_seconds, day.mean_seconds, day.p95_seconds) == (3, 17, 20, 32)


def last_batch():
    line = (V1 / "events.jsonl").read_text().splitlines()[-1]
    return EventBatch.FromString(base64.b64decode(json.loads(line)["event_batch"]))


def state(kind):
    """Fails if a field has been removed or has changed its number or wire type."""
    data = (V1 / f"state/{kind.__name__}.pb").read_bytes()
    message = kind.FromString(data)
    message.DiscardUnknownFields()
    assert message.ByteSize() == len(data)
    return message


def test_the_event_file():
    replay = Replay(open_logs(V1 / "events.jsonl").read())
    ((_, snapshot),) = replay.ledgers(END, OPTIONS)
    assert_the_job(snapshot)


def test_the_archive_and_the_totals():
    jobs = Jobs.from_bucket(V1.parent / "history")
    assert_the_job(from_dict(JobSnapshot, jobs.snapshot("job", as_of=END)))
    (usage,) = jobs.usage()
    assert usage["goodput_percent"] == round(100 * 345 * 1_800 / 661_638.667, 4)


def test_the_ledger_carries_on():
    ledger = Ledger("job", OPTIONS, (BUCKET / "ledgers/job.pb").read_bytes())
    ledger.add(last_batch())
    assert_the_job(ledger.tick(END))


def test_the_snapshots_and_the_heartbeat():
    results = Results(str(BUCKET))
    assert_the_job(results.job("job"))
    assert_the_flavor(*results.suites())
    beat = results.health()
    assert (beat.as_of, beat.lag_seconds, beat.stopped, beat.rejects) == (START + 60, 2.5, True, 7)
    assert (BUCKET / beat.newest_rejects[0].object).exists()


def test_the_baseline():
    data = (BUCKET / "baselines/unit.json").read_bytes()
    assert load_baseline(data)["unit"].usual_seconds() == {"m.C.a": 14, "m.C.b": 2}
    assert_the_flavor(SuiteHistory("unit", OPTIONS, data).tick(START + 9_000))


def test_a_reject_is_still_written_with_these_keys_under_this_name():
    """Only people and their scripts read rejects."""
    (path,) = BUCKET.glob("rejects/*/*.json")
    stored = json.loads(path.read_bytes())
    written = reject(b"\xff\xfe", stored["cause"], START)
    assert json.loads(written.data).items() >= stored.items()
    assert BUCKET / written.name == path
    assert state(BucketObject) == BucketObject(
        name=written.name, data=path.read_bytes(), stamp_seconds=START
    )


def test_beams_state():
    assert state(KeyProgress) == KeyProgress(
        version=1,
        due_ms=(START + 60) * 1_000,
        backed_up_seconds=START,
        needs_backup=True,
        newest_published_seconds=START + 30,
        stuck_since_seconds=START + 5,
    )
    assert state(OutboxProgress) == OutboxProgress(
        version=1, timer_set=True, not_before_seconds=START + 4, failures=3
    )
    written = {"point_micros": START * 10**6, "causes": ["STALL"], "custom_events": ["eval"]}
    assert state(MonitoringMemory) == MonitoringMemory(written={"training/job": written})
    assert state(HealthProgress) == HealthProgress(
        version=1,
        due_ms=(START + 120) * 1_000,
        health=Results(str(BUCKET)).health(),
        inherited_seconds=START - 9,
    )
    stored = from_dict(JobSnapshot, json.loads((BUCKET / "jobs/job.json").read_text()))
    assert state(Report) == Report(job=stored, last=True)


def test_a_newer_event_file_ledger_or_baseline_is_named_as_such(tmp_path):
    batch = last_batch()
    batch.version = 99
    encoded = base64.b64encode(batch.SerializeToString()).decode()
    (tmp_path / "log").write_text(json.dumps({"job": "job", "event_batch": encoded}))
    with pytest.raises(LogError, match="version 99"):
        list(open_logs(tmp_path / "log").read())
    with pytest.raises(ValueError, match="version 99"):
        Ledger("job", OPTIONS, LedgerState(version=99).SerializeToString())
    with pytest.raises(ValueError, match="version 99"):
        load_baseline(b'{"goodstream": {"version": 99}}')


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("jobs/job.json", Results.jobs),
        ("suites/unit.json", Results.suites),
        ("health.json", Results.health),
    ],
)
def test_a_newer_snapshot_is_named_as_such_even_if_it_no_longer_parses(tmp_path, name, read):
    bucket = shutil.copytree(BUCKET, tmp_path / "bucket")
    (bucket / name).write_text('{"version": 99, "as_of": "noon"}')
    with pytest.raises(
        BucketError, match=f"{name} in .* has format version 99.*upgrade goodstream"
    ):
        read(Results(str(bucket)))


@pytest.mark.parametrize(
    ("module", "kind"), [(windows, KeyProgress), (outbox, OutboxProgress), (health, HealthProgress)]
)
def test_newer_state_stops_its_step(tmp_path, monkeypatch, module, kind):
    monkeypatch.setattr(module, kind.__name__, lambda version: kind(version=99))
    source = beam.Create(training("a", START, 1)) | beam.MapTuple(
        lambda seconds, data: beam.window.TimestampedValue(data, seconds)
    )
    monkeypatch.setattr(beam.io, "ReadFromPubSub", lambda subscription: source)
    pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions([]))
    graph.build(pipeline, "events", Settings(str(tmp_path), clock=lambda _: START))
    with pytest.raises(Exception, match="has format version 99"):
        pipeline.run()


def test_a_ledger_of_version_2_carries_on():
    """It has 900 of a job's 1,000 steps, by the device's clock, each a 5 s wait and 15 s of work.

    The job compiled for 30 s at its start, and for 40 s at step 500.
    """
    ledger = Ledger("job", OPTIONS, (V1.parent / "v2/ledger.pb").read_bytes())
    now, events = START + 70 + 900 * 20, []
    for step in range(900, 1_000):
        events += span("DATA_LOADING", now, now + 5)
        events += [event(now + 5, "STEP_START", step=step), event(now + 20, "STEP_DONE", step=step)]
        now += 20
    events.append(event(now, "JOB_END", outcome=Event.SUCCEEDED, target_steps=1_000))
    ledger.add(batch(events, start_id=7))
    snapshot = ledger.tick(now)
    life = snapshot.cumulative
    assert (snapshot.state, snapshot.steps_done, snapshot.device_clock) == ("finished", 1_000, True)
    assert life.productive_seconds == 15_000
    assert dict(life.badput_seconds) == {"DATA_LOADING_SYNC": 5_000, "PROGRAM_STARTUP": 70}
    assert [(each.function, each.seconds) for each in life.recompilations] == [("train_step", 40)]
