"""Files with the kinds of event and the fields that came after the first release.

They are never regenerated. The job ran once to its end, and then again with a target of 100 steps.
Each attempt compiled for 30 s, and each step was a 5 s wait and 15 s of work. The second run
recompiled for 40 s, saved for 4 s after 10 steps, and twice ran out of memory 4 steps after that,
to be down for 100 s. It has now taken 3 more.

The flavor ran on 21 nights. Test `a` took 12 s, and 92 s from the thirteenth, of which 2 s were not
its own. The last night was cut short.
"""

import json
import shutil
from pathlib import Path

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.history import History
from goodstream.common.as_json import from_dict, to_dict
from goodstream.pipeline.repair.rebuild import Rebuilder
from goodstream.protos.health_pb2 import HealthProgress
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import KeyProgress, MonitoringMemory
from goodstream.results import Jobs
from goodstream.storage.bucket import open_bucket
from goodstream.storage.event_file import parse_line
from goodstream.storage.results import Results
from goodstream.storage.snapshots import parse_snapshot
from goodstream.storage.totals import as_hour, parse_totals
from goodstream.storage.watch_memory import load_memory
from support.ledgers import OPTIONS

V2 = Path(__file__).parent / "v2"
BUCKET = V2 / "bucket"
START = 1_780_000_000
END = START + 4 * 3_600 + 754


def whole(message):
    """Fails if a field has been removed or has changed its number or wire type."""
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size
    return message


def assert_within(stored, written):
    """Later releases may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_within(value, written[key])
    elif isinstance(stored, list):
        for pair in zip(stored, written, strict=True):
            assert_within(*pair)
    else:
        assert stored == written


def from_the_snapshot(_):
    data = (BUCKET / "jobs/job.json").read_bytes()
    snapshot = parse_snapshot(JobSnapshot, data)
    assert_within(json.loads(data), to_dict(snapshot))
    return snapshot


def from_the_ledger(_):
    data = (BUCKET / "ledgers/job.pb").read_bytes()
    whole(LedgerState.FromString(data))
    return Ledger("job", OPTIONS, data).tick(END)


def from_the_event_file(_):
    return from_dict(JobSnapshot, Jobs.from_logs(V2 / "events.jsonl").snapshot("job", END))


def from_the_archive(folder):
    shutil.copytree(BUCKET / "events", folder / "events")
    assert Rebuilder(str(folder), "replaced/").rebuild("job").is_rebuilt
    return Results(str(folder)).job("job")


@pytest.mark.parametrize(
    "read", [from_the_snapshot, from_the_ledger, from_the_event_file, from_the_archive]
)
def test_the_job(tmp_path, read):
    snapshot = read(tmp_path)
    life, failure = snapshot.cumulative, snapshot.last_failure
    assert (snapshot.state, snapshot.steps_done, snapshot.device_clock) == ("training", 13, True)
    assert (life.elapsed_seconds, life.productive_seconds) == (754, 13 * 15)
    assert dict(life.badput_seconds) == {
        "WASTED_PROGRESS_FROM_DISRUPTION": 8 * 15,
        "INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION": 2 * 100,
        "DATA_LOADING_SYNC": 21 * 5,
        "PROGRAM_STARTUP": 3 * 30 + 40,
        "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME": 4,
    }
    assert [(each.function, each.seconds) for each in life.recompilations] == [("train_step", 40)]
    assert (failure.reason, failure.host) == ("out_of_memory", "host-3")
    assert (failure.evidence, snapshot.crash_loop.failures) == ("RESOURCE_EXHAUSTED", 2)
    assert [(run.started_at, run.steps_done) for run in snapshot.earlier_runs] == [(START, 10)]
    assert snapshot.settings.target_steps == 100


def test_the_totals_are_those_that_the_ledger_still_writes():
    paths = sorted(BUCKET.glob("totals/*/job.jsonl"))
    stored = [hour for path in paths for hour in parse_totals(path.read_bytes())]
    hours = Results(str(BUCKET)).ledger("job").history.hours()
    assert_within(stored, [as_hour("job", each) for each in hours])
    (usage,) = Jobs.from_bucket(BUCKET).usage(by="label:team")
    assert usage["group"] == "vision"
    assert usage["chip_hours"] == pytest.approx(8 * (230 + 754) / 3_600, abs=1e-5)


def test_the_baseline():
    data = (BUCKET / "baselines/unit.json").read_bytes()
    history = load_baseline(data)["unit"]
    assert history.usual_seconds() == {"m.C.a": 92, "m.C.b": 3}
    assert history.own().usual_seconds() == {"m.C.a": 90, "m.C.b": 2}
    assert [(each.test, each.commit) for each in history.slowdowns] == [("m.C.a", "c12")]
    assert history.landmarks[0].seconds["m.C.a"] == 12
    assert_within(json.loads(data), json.loads(dump_baseline({"unit": history})))


def test_the_shards_in_the_event_file():
    lines = (V2 / "events.jsonl").read_text().splitlines()
    batches = [whole(parse_line(json.loads(line))) for line in lines]
    history = History()
    history.add(each.ci_shard for each in batches[-2:])
    assert history.own().usual_seconds() == {"m.C.a": 90, "m.C.b": 2}
    assert [run.id for run in history.complete_runs()] == [history.runs[0].id]


def test_the_heartbeat_the_watchers_memory_and_beams_state():
    def state(kind):
        return whole(kind.FromString((V2 / f"state/{kind.__name__}.pb").read_bytes()))

    beat = Results(str(BUCKET)).health()
    assert (beat.tick_seconds, beat.grace_seconds) == (60, 60)
    assert (beat.pipeline_id, beat.has_rival) == ("0a1b2c3d", True)
    memory = load_memory(open_bucket(V2), "watcher.json", pytest.fail)
    assert memory.incidents["a"]["job-unreported"].is_open
    assert state(HealthProgress) == HealthProgress(
        version=1, health=beat, foreign_seconds=START + 5, foreign_seen_seconds=START + 9
    )
    assert state(KeyProgress) == KeyProgress(
        version=1, fired_seconds=START, stopped=True, backups_skipped=2
    )
    assert state(MonitoringMemory).written["training/job"].reasons == ["out_of_memory"]
