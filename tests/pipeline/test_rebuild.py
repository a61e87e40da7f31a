"""Buckets as the pipeline leaves them, spoilt in some way and rebuilt."""

import gzip
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from goodstream.accounting.events.gathered import Series
from goodstream.accounting.options import AccountOptions
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.repair.held import find_held
from goodstream.pipeline.repair.rebuild import Rebuilder, all_jobs
from goodstream.protos.health_pb2 import Health
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.results import Jobs
from goodstream.storage import archive, layout
from goodstream.storage.bucket import open_bucket
from goodstream.storage.rejects import reject
from goodstream.storage.results import Results
from goodstream.storage.snapshots import snapshot_object
from support.ledgers import OPTIONS, Event, batch, event, events_of, settings, steps
from support.rebuilt import files, gathered, store, write_log
from support.seeds import seeds
from support.services.cloud_storage import BUCKET, cloud_storage
from support.simulated.month import DAY, month_from
from support.simulated.simulator import EPOCH, eventful_job

FORMATS = Path(__file__).parents[1] / "formats"
# Its jobs run through a midnight.
EVENING = EPOCH // DAY * DAY + 22.5 * 3_600
COPIES = "replaced/then/"


def eventful(seed=0):
    job = eventful_job(seed, EVENING, attempts=3).finish()
    return sorted([settings(EVENING, chips=8), *events_of(job)], key=lambda e: e.time_micros)


def rebuild(folder, job="job", logs=None, accept_loss=False):
    held = find_held(open_bucket(folder)).get(job, ())
    return Rebuilder(str(folder), COPIES, accept_loss).rebuild(job, held, logs and gathered(logs))


def near(value, share):
    if isinstance(value, dict):
        return {key: near(each, share) for key, each in value.items()}
    if isinstance(value, list):
        return [near(each, share) for each in value]
    is_figure = isinstance(value, float) and value < EPOCH
    return pytest.approx(value, rel=share, abs=500 * share) if is_figure else value


def assert_equals_replay(folder, events, job="job", share=0):
    logged = Jobs.from_logs(write_log(folder.parent / "log", events, job))
    stored = Jobs.from_bucket(folder)
    snapshot = stored.snapshot(job)
    assert snapshot == near(logged.snapshot(job, snapshot["as_of"]), share)
    assert snapshot["cumulative"]["productive_seconds"] > 0
    # The ledger itself gives the same, as it would to the pipeline.
    assert Results(str(folder)).ledger(job).tick(0) == Results(str(folder)).job(job)
    for by in "job", "cause", "reason":
        pairs = zip(stored.usage(by=by), logged.usage(by=by), strict=True)
        for found, expected in pairs:
            assert found.pop("group") == expected.pop("group")
            for name in [name for name in expected if expected[name] is None]:
                assert found.pop(name) is expected.pop(name), name
            assert found == pytest.approx(expected, rel=1e-3, abs=0.002 + 50 * share)


def assert_refused(folder, *words, **arguments):
    before = files(folder)
    outcome = rebuild(folder, **arguments)
    assert not outcome.is_rebuilt
    for each in words:
        assert each in outcome.words
    assert files(folder) == before


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "bucket"


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_a_damaged_ledger_and_wrong_figures_become_those_of_replay(folder, seed):
    events, chance = eventful(seed), random.Random(seed)
    store(folder, events)
    # The same archive twice in other pieces, as after a crash, and figures that lack a third.
    shutil.copytree(store(folder.parent / "again", events, pieces=5), folder, dirs_exist_ok=True)
    third = len(events) // 3
    wrong = store(folder.parent / "wrong", events[:third] + events[2 * third :])
    for name in "jobs", "totals":
        shutil.copytree(wrong / name, folder / name, dirs_exist_ok=True)
    whole = (folder / "ledgers/job.pb").read_bytes()
    damaged = chance.choice([b"", whole[: len(whole) // 2], chance.randbytes(999), None])
    (folder / "ledgers/job.pb").unlink()
    if damaged is not None:
        (folder / "ledgers/job.pb").write_bytes(damaged)
    before = files(folder)

    assert rebuild(folder).is_rebuilt
    assert_equals_replay(folder, events)
    after = files(folder)
    changed = {name for name in before if before[name] != after[name]} - {"jobs/job.json"}
    assert any(name.startswith("totals/") for name in changed)
    assert files(folder / COPIES) == {name: before[name] for name in changed}
    # A second time changes nothing, and keeps the copies.
    assert rebuild(folder).is_rebuilt
    assert files(folder) == after


@pytest.mark.slow
@pytest.mark.parametrize("job", ["long", "=deep", "nightly"])
def test_rollbacks_over_days_and_earlier_runs(folder, job):
    runs = [run for run in month_from(EPOCH // DAY * DAY) if run.job.name == job]
    events = [each for run in runs for each in run.events]
    store(folder, events, job, pieces=20)
    for name in "ledgers", "jobs", "totals":
        shutil.rmtree(folder / name)
    assert rebuild(folder, job).is_rebuilt
    # Time beyond the longest window is kept by the day, so ticks move the median step a little.
    assert_equals_replay(folder, events, job, share=1e-3)


def test_the_pipeline_goes_on_from_a_rebuilt_ledger(folder):
    events = eventful()
    half = 2 * len(events) // 3
    # It was cut off, and was down into the day after its end.
    store(folder, events[:half], as_of=EVENING + 26 * 3_600 - 1_700)
    assert len(list(folder.glob("totals/*"))) == 2
    (folder / "ledgers/job.pb").write_bytes(b"damaged")
    (folder / "jobs/job.json").unlink()
    assert rebuild(folder).is_rebuilt
    store(folder, events[half:])
    assert_equals_replay(folder, events)


def test_events_that_a_stuck_key_gave_up_are_counted_and_archived(folder):
    events, bucket = eventful(), open_bucket(folder)
    half = len(events) // 2
    # Its snapshot says that it is down, as of a time after its end.
    store(folder, events[:half], as_of=EVENING + 20 * 3_600)
    (folder / "ledgers/job.pb").write_bytes(b"damaged")
    then, cause = events[-1].time_micros / 1e6, "cannot go on from ledgers/job.pb: it is damaged"
    bad = batch(steps(then + 60, 10**6, 5)).SerializeToString()
    for each in (
        reject(b"", cause, then),
        reject(batch(events[half:]).SerializeToString(), cause, then),
        reject(bad, "the batch could not be counted", then),
    ):
        bucket.write(each.name, each.data)
    bucket.write(f"{layout.REJECTS}torn.json", b'{"cause"')
    assert rebuild(folder).is_rebuilt
    shutil.rmtree(folder / "rejects")
    assert rebuild(folder).is_rebuilt
    assert_equals_replay(folder, events)


def test_events_that_the_ledger_had_not_archived_are_kept(folder):
    events = eventful()
    store(folder, events[:-200])
    account = JobAccount("job", OPTIONS, (folder / "ledgers/job.pb").read_bytes())
    account.add(batch(events[-200:]))
    # As the second release kept them.
    state = LedgerState.FromString(account.dump())
    state.ClearField("checksum")
    state.history.unarchived.append(archive.dump("job", [], events[-200:]))
    (folder / "ledgers/job.pb").write_bytes(state.SerializeToString())
    assert rebuild(folder).is_rebuilt
    assert_equals_replay(folder, events)


def upgraded(folder, events):
    """The archive begins in the middle of the job."""
    half = len(events) // 2
    store(folder, events[:half])
    shutil.rmtree(folder / "events")
    store(folder, events[half:])
    return half


@pytest.mark.parametrize("gone", [(), ("ledgers",), ("ledgers", "jobs"), ("jobs", "totals")])
def test_a_job_that_is_older_than_its_archive_is_refused(folder, gone):
    upgraded(folder, eventful())
    for name in gone:
        shutil.rmtree(folder / name)
    assert_refused(folder, "the job began at 2026-05-28 22:30:00", "--logs", "--accept-loss")


def test_logs_supply_the_beginning_once_and_for_all(folder):
    events = eventful()
    half = upgraded(folder, events)
    assert_refused(folder, "the job began at", logs=events[half // 2 :])
    assert_refused(folder, "the logs end at", logs=events[: half // 2])
    # Where logs overlap the archive, they may date a step otherwise.
    overlap = [event(e.time_micros / 1e6 + 0.3, "STEP_START", step=3) for e in events[half:]]
    assert rebuild(folder, logs=events[:half] + overlap).is_rebuilt
    assert_equals_replay(folder, events)
    assert rebuild(folder).is_rebuilt
    assert_equals_replay(folder, events)


def test_even_seconds_before_the_archive_are_missed_and_supplied(folder):
    events = [event(EPOCH, "JOB_START"), *steps(EPOCH + 5, 0, 20), event(EPOCH + 25, "JOB_END")]
    upgraded(folder, events)
    assert_refused(folder, "the job began at")
    assert rebuild(folder, logs=events).is_rebuilt
    assert_equals_replay(folder, events)


def test_logs_add_nothing_to_an_archive_that_is_whole(folder):
    events = eventful()
    store(folder, events)
    assert rebuild(folder, logs=[event(EVENING - 20, "JOB_START"), *events]).is_rebuilt
    assert_equals_replay(folder, events)


@pytest.mark.slow
def test_more_runs_than_a_snapshot_lists_are_no_loss(folder):
    events = [
        each
        for at in range(int(EPOCH), int(EPOCH) + 210 * 600, 600)
        for each in (
            event(at, "JOB_START"),
            *steps(at + 1, 0, 5),
            event(at + 6, "JOB_END", outcome="SUCCEEDED"),
        )
    ]
    store(folder, events)
    assert rebuild(folder).is_rebuilt
    assert len(Results(str(folder)).job("job").earlier_runs) == 200
    assert_equals_replay(folder, events)


def test_an_accepted_loss_is_named(folder):
    events = eventful()
    half = upgraded(folder, events)
    outcome = rebuild(folder, accept_loss=True)
    assert outcome.is_rebuilt
    assert "the job began at 2026-05-28 22:30:00" in outcome.words
    started_at = Results(str(folder)).job("job").started_at
    assert started_at == pytest.approx(events[half].time_micros / 1e6, abs=0.001)


def test_an_archive_that_lacks_its_end_or_a_piece_is_refused(folder):
    store(folder, eventful())
    *_, middle, _, last = sorted(folder.glob("events/job/*/*"))
    kept = last.read_bytes()
    last.unlink()
    assert_refused(folder, "the job ran until")
    last.write_bytes(kept)
    middle.write_bytes(gzip.compress(b"\xff"))
    assert_refused(folder, middle.name, "damaged")
    assert rebuild(folder, accept_loss=True).is_rebuilt


@pytest.mark.parametrize("name", ["jobs/job.json", "ledgers/job.pb", "totals/*28/job.jsonl"])
def test_an_object_that_was_deleted_is_restored(folder, name):
    (path,) = store(folder, eventful()).glob(name)
    path.unlink()
    assert rebuild(folder).is_rebuilt
    assert path.exists()
    assert_equals_replay(folder, eventful())


def test_a_piece_that_was_deleted_from_the_archive_is_missed_and_restored_from_logs(folder):
    events = [event(EPOCH, "JOB_START"), *steps(EPOCH, 0, 4_000), event(EPOCH + 4_000, "JOB_END")]
    sorted(store(folder, events).glob("events/job/*/*"))[3].unlink()
    assert_refused(folder, "missing from the archive", "--logs")
    assert rebuild(folder, logs=events).is_rebuilt
    assert rebuild(folder).is_rebuilt
    assert_equals_replay(folder, events)


def test_runs_that_have_left_the_archive_are_kept(folder):
    events = [
        each
        for at in range(int(EVENING), int(EVENING) + 4 * DAY, DAY)
        for each in (event(at, "JOB_START"), *steps(at, 0, 300, 30), event(at + 9_000, "JOB_END"))
    ]
    store(folder, events)
    before = Jobs.from_bucket(folder).usage(), Results(str(folder)).job("job").earlier_runs
    for day in sorted(folder.glob("events/job/*"))[:2]:
        shutil.rmtree(day)
    assert rebuild(folder).is_rebuilt
    assert (
        Jobs.from_bucket(folder).usage(),
        Results(str(folder)).job("job").earlier_runs,
    ) == before


def test_a_newer_ledger_an_unknown_job_and_one_without_events_are_left_alone(folder):
    store(folder, eventful())
    assert_refused(folder, "no such job", job="other")
    (folder / "ledgers/job.pb").write_bytes(LedgerState(version=99).SerializeToString())
    assert_refused(folder, "version 99", "upgrade goodstream", accept_loss=True)
    shutil.rmtree(folder)
    shutil.copytree(FORMATS / "v1/bucket", folder)
    assert_refused(folder, "no events of it", "--logs", accept_loss=True)


@pytest.mark.parametrize(
    ("beat", "is_live", "is_refused"),
    [
        ({"as_of": -30}, True, True),
        ({"as_of": -4_000, "lag_seconds": 3_990}, True, True),
        ({"as_of": -30}, False, False),
        ({"as_of": -30, "stopped": True}, True, False),
        ({"as_of": -4_000}, True, False),
    ],
)
def test_a_ledger_that_a_pipeline_holds_is_left_alone(folder, beat, is_live, is_refused):
    ending = [] if is_live else [event(EPOCH + 100, "JOB_END")]
    store(folder, [event(EPOCH, "JOB_START"), *steps(EPOCH, 0, 100), *ending])
    health = snapshot_object(Health(version=1, **beat | {"as_of": time.time() + beat["as_of"]}))
    open_bucket(folder).write(health.name, health.data)
    if is_refused:
        assert_refused(folder, "Stop the pipeline", accept_loss=True)
        (folder / "ledgers/job.pb").write_bytes(b"damaged")
    assert rebuild(folder).is_rebuilt


def test_a_ledger_that_is_written_meanwhile_stays(folder, monkeypatch):
    store(folder, eventful())

    def dump_late(*arguments):
        (folder / "ledgers/job.pb").write_bytes(b"the pipeline's")
        return b""

    monkeypatch.setattr("goodstream.pipeline.repair.recount.dump_totals", dump_late)
    assert "meanwhile" in rebuild(folder).words
    assert (folder / "ledgers/job.pb").read_bytes() == b"the pipeline's"


def test_the_snapshot_keeps_the_pipelines_windows(folder):
    store(folder, eventful(), options=AccountOptions((600, 30 * DAY)))
    before = Results(str(folder)).job("job")
    assert rebuild(folder).is_rebuilt
    assert Results(str(folder)).job("job") == before
    assert set(before.windows) == {600, 30 * DAY}


def test_all_jobs_are_found_whatever_their_names(folder):
    names = ["../a b", "x.pb", "+", "é" * 150, "ü" * 150]
    for name in names:
        store(folder, steps(EPOCH, 0, 10), name, pieces=1)
    (folder / layout.job_snapshot(names[-1])).unlink()
    assert all_jobs(open_bucket(folder)) == sorted(names)
    assert all(rebuild(folder, name).is_rebuilt for name in names)


@pytest.mark.slow
def test_in_cloud_storage(folder, monkeypatch):
    events, location = eventful(), f"gs://{BUCKET}/prefix"
    with cloud_storage() as storage:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        bucket = open_bucket(location)
        for name, data in files(store(folder, events) / "events").items():
            bucket.write(f"events/{name}", data)
        bucket.write("ledgers/job.pb", b"damaged")
        assert rebuild(location).is_rebuilt
        assert Results(location).job("job") == Results(str(folder)).job("job")
        assert bucket.read(f"{COPIES}ledgers/job.pb") == b"damaged"


@pytest.mark.slow
def test_memory_does_not_grow_with_the_jobs_age(tmp_path):
    # `ru_maxrss` would count this process too, and tracemalloc does not see into messages.
    script = (
        "import sys; from goodstream.pipeline.repair.rebuild import Rebuilder\n"
        "assert Rebuilder(sys.argv[1], 'replaced/').rebuild('job').is_rebuilt\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )

    def peak_megabytes(days):
        bucket, midnight = open_bucket(tmp_path / str(days)), int(EPOCH // DAY * DAY)
        for day in range(days):
            numbers = range(day * DAY // 2, (day + 1) * DAY // 2)
            times_ms = [(midnight + 2 * n) * 1_000 + n % 7 for n in numbers]
            data = archive.dump("job", [Series(Event.STEP_START, times_ms, numbers)], [])
            bucket.write(layout.archived("job", times_ms[-1] / 1_000, data), data)
        return int(subprocess.check_output([sys.executable, "-c", script, bucket.location])) / 1_000

    # The events of those days would take 21 MB.
    assert peak_megabytes(36) - peak_megabytes(6) < 7
