"""Trainers joined with their scheduler's records, and the fleet's reliability."""

import csv
import json
import random
from datetime import UTC

import pytest

from goodstream.common.hosts import pod_id
from goodstream.ingest.batches import allocation_batches
from goodstream.ingest.replay import Replay
from goodstream.results import Jobs
from support.bucket import words
from support.in_process import goodstream
from support.ledgers import (
    OPTIONS,
    batch,
    event,
    on_time,
    settings,
    steps,
    streamed_ledger,
    write_events,
    write_log,
    written_by,
)
from support.read_logs import open_logs
from support.seeds import seeds
from support.simulated.outputs import Megatron
from support.simulated.schedulers import HOUR, MIDNIGHT, pod, pod_list, row, sacct_text, status
from support.simulated.simulator import SimulatedJob
from support.streaming import stream

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def attempt(number, start, end, first_step, outcome, job_id="10", failure=None, **fields):
    """Ten-second steps of a trainer under Slurm, which thinks that it has one chip."""
    start, end = MIDNIGHT + start, MIDNIGHT + end
    fields = {
        "chips": 1,
        "scheduler_id": job_id,
        "scheduler_attempt": f"{job_id}/{number}",
    } | fields
    events = [event(start, "JOB_START"), settings(start + 0.1, **fields)]
    events += steps(start, first_step, int(end - start) // 10, 10)
    if outcome == "PREEMPTED" or failure:
        events.append(event(end, "FAILURE", failure=failure or {"reason": "preempted"}))
    return written_by(number + 1, [*events, event(end, "JOB_END", outcome=outcome)])


REQUEUED = attempt(0, 120, 1_000, 0, "PREEMPTED") + attempt(1, 3_020, 4_000, 80, "SUCCEEDED")
ROWS = [
    row(10, 0, 100, 1_000, "NODE_FAIL", 4, "n[1-2]", FailedNode="n2"),
    row(10, 1_000, 3_000, 4_030, "COMPLETED", 4, "n[3-4]"),
    row(11, 0, 0, 965, gpus=8, Account="speech"),
]


@pytest.fixture
def sacct(tmp_path):
    def write(rows):
        columns = [*row(1, 0, 0, 0), "FailedNode"]
        (tmp_path / "sacct.txt").write_text(sacct_text(rows, columns))
        return tmp_path / "sacct.txt"

    return write


def by_group(jobs, **options):
    return {each["group"]: each for each in jobs.usage(**options)}


def test_a_requeue_is_an_outage_and_queue_time_even_without_the_schedulers_record(path):
    jobs = Jobs.from_logs(write_events(path, REQUEUED))
    (usage,), snapshot = jobs.usage(), jobs.snapshot("job")
    assert usage["chip_hours"] * HOUR == pytest.approx(880 + 980)
    assert usage["queued_hours"] * HOUR == pytest.approx(2_020)
    assert snapshot["cumulative"]["elapsed_seconds"] == 3_880
    assert usage["goodput_percent"] == snapshot["cumulative"]["goodput_percent"] < 50
    assert snapshot["recent_disruptions"][0]["chips"] == 0
    assert snapshot["cumulative"]["chip_hours"]["total"] == pytest.approx(usage["chip_hours"])


def test_a_trainer_takes_its_chips_hosts_queue_and_ending_from_the_scheduler(path, sacct):
    jobs = Jobs.from_logs(write_events(path, REQUEUED), sacct(ROWS), timezone="UTC")
    assert [each["job"] for each in jobs.snapshots()] == ["job", "train-11"]
    usage, snapshot = by_group(jobs)["job"], jobs.snapshot("job")
    assert usage["chip_hours"] * HOUR == pytest.approx(4 * (900 + 1_030))
    assert usage["queued_hours"] * HOUR == pytest.approx(2_100)
    assert usage["goodput_percent"] == snapshot["cumulative"]["goodput_percent"]
    assert (snapshot["settings"]["chips"], snapshot["settings"]["labels"]["user"]) == (4, "ada")
    assert [(e["reason"], e["host"]) for e in snapshot["recent_disruptions"]] == [
        ("hardware", "n2")
    ]
    (failure,) = jobs.failures(prices=[2])
    assert (failure["job"], failure["host"], failure["hosts"]) == ("job", "n2", "n[1-2]")
    assert failure["hours_to_recover"] * HOUR == pytest.approx(2_020)
    # Eight steps, and the twenty seconds from the new allocation to its first step.
    assert failure["cost"] * HOUR == pytest.approx(2 * 4 * 100)
    assert by_group(jobs, by="label:user")["ada"]["monitored_percent"] == 50
    hosts = {name: each["chip_hours"] * HOUR for name, each in by_group(jobs, by="host").items()}
    assert hosts == pytest.approx(
        {"n1": 9_520, "n2": 1_800, "n3": 2_060, "n4": 2_060, "(unknown)": 0}
    )


@pytest.mark.parametrize(
    "by", ["cause", "reason", "host", "day", "week", "accelerator_type", "host,cause", "job,day"]
)
def test_every_grouping_adds_up_to_the_same(path, sacct, by):
    jobs = Jobs.from_logs(write_events(path, REQUEUED), sacct(ROWS), timezone="UTC")
    for name in "chip_hours", "lost_chip_hours", "queued_hours", "interruptions", "cost":
        found, expected = (sum(e[name] for e in jobs.usage(by=k, prices=[3])) for k in (by, "job"))
        assert found == pytest.approx(expected), name


@pytest.mark.parametrize(
    ("failure", "state", "expected"),
    [
        (None, "CANCELLED by 7", ("cancelled", "cancelled")),
        (None, "TIMEOUT", ("down", "time_limit")),
        ({"reason": "data"}, "FAILED", ("failed", "data")),
        ({"reason": "killed"}, "OUT_OF_MEMORY", ("failed", "out_of_memory")),
        ({"reason": "collective_timeout"}, "NODE_FAIL", ("failed", "hardware")),
    ],
)
def test_whoever_knows_more_gives_the_reason(path, sacct, failure, state, expected):
    write_events(path, attempt(0, 10, 500, 0, "FAILED" if failure else "PREEMPTED", "10", failure))
    jobs = Jobs.from_logs(path, sacct([row(10, 0, 0, 500, state)]), timezone="UTC")
    (snapshot,) = jobs.snapshots()
    assert (snapshot["state"], snapshot["last_failure"]["reason"]) == expected
    assert len(jobs.failures()) == (state != "CANCELLED by 7")


def test_trainers_that_share_an_allocation_keep_their_own_chips(tmp_path, sacct):
    logs = [write_events(tmp_path / n, attempt(0, 0, 1_000, 0, "SUCCEEDED"), n) for n in "ab"]
    jobs = Jobs.from_logs(*logs, sacct([row(10, 0, 0, 1_000, gpus=8)]), timezone="UTC")
    seconds = {name: each["chip_hours"] * HOUR for name, each in by_group(jobs).items()}
    assert seconds == pytest.approx({"a": 1_000, "b": 1_000, "train-10": 6_000})


def test_an_attempt_that_the_records_lack_keeps_the_trainers_hours(path, sacct):
    jobs = Jobs.from_logs(write_events(path, REQUEUED), sacct(ROWS[1:2]), timezone="UTC")
    (usage,) = jobs.usage()
    assert usage["chip_hours"] * HOUR == pytest.approx(880 + 4 * 1_030)
    assert usage["queued_hours"] * HOUR == pytest.approx(2_000)


def test_a_record_that_was_left_open_is_charged_only_until_it_was_last_seen(path, tmp_path, sacct):
    write_events(path, attempt(1, 9_000, 9_500, 0, "SUCCEEDED"))
    left_open = tmp_path / "older.txt"
    left_open.write_text(sacct_text([row(10, 0, 0, None, "RUNNING"), row(11, 0, None, 100)]))
    jobs = Jobs.from_logs(path, left_open, sacct([row(10, 9_000, 9_000, 9_500)]), timezone="UTC")
    assert by_group(jobs)["job"]["chip_hours"] * HOUR == pytest.approx(2 * (100 + 500))
    assert jobs.snapshot("job")["settings"]["chips"] == 2


def test_an_id_that_slurm_used_again_is_another_job(path, sacct):
    write_events(path, attempt(0, 0, 1_000, 0, "SUCCEEDED"))
    jobs = Jobs.from_logs(path, sacct([row(10, 9_000, 9_000, 9_900)]), timezone="UTC")
    assert {name: each["monitored_percent"] for name, each in by_group(jobs).items()} == {
        "job": 100,
        "train-10": 0,
    }


def test_a_trainer_in_a_pod_is_joined_by_its_hostname(path, tmp_path):
    own = {"scheduler_id": pod_id("vision", "a-0"), "scheduler_attempt": ""}
    events = attempt(0, 20, 1_000, 0, "PREEMPTED", **own) + attempt(
        1, 2_020, 3_000, 90, "SUCCEEDED", **own
    )
    pods = [
        pod(f"a-{n}", created, "Job/a", node=f"n{n}") | {"status": status(start, end, code, why)}
        for n, created, start, end, code, why in [
            *((0, 0, 0, 1_000, 143, ""), (1, 0, 0, 995, 137, "OOMKilled")),
            *((n, 1_010, 2_000, 3_000, 0, "") for n in (0, 1)),
        ]
    ]
    (tmp_path / "pods.json").write_text(json.dumps(pod_list(pods)))
    jobs = Jobs.from_logs(write_events(path, events), tmp_path / "pods.json")
    (usage,), (failure,), (snapshot,) = jobs.usage(), jobs.failures(), jobs.snapshots()
    assert (usage["group"], snapshot["settings"]["chips"]) == ("job", 8)
    assert usage["chip_hours"] * HOUR == pytest.approx(4 * 3_995)
    assert usage["queued_hours"] * HOUR == pytest.approx(990)
    assert (failure["reason"], failure["host"]) == ("out_of_memory", "n1")


def test_a_log_named_for_its_job_is_joined_too(tmp_path, sacct):
    log = Megatron(start=MIDNIGHT + 10).start().train(20).write(tmp_path / "run/slurm-10.out")
    (usage,) = Jobs.from_logs(log, sacct([row(10, 0, 0, 9_000)]), timezone="UTC").usage()
    assert (usage["group"], usage["chip_hours"], usage["hours_without_chips"]) == ("run", 5, 0)
    with pytest.raises(ValueError, match="give --timezone"):
        Jobs.from_logs(log, tmp_path / "sacct.txt")


@pytest.mark.parametrize("records_at", [4_100, None], ids=["last", "first"])
def test_the_pipeline_joins_them_as_replay_does(path, sacct, tmp_path, records_at):
    logs = open_logs(sacct(ROWS), zone=UTC)
    assert list(logs.read()) == []
    (records,) = allocation_batches(logs.allocations)
    records.version = 1
    events_at = 4_400 if records_at is None else 4_000
    messages = [
        (MIDNIGHT + events_at, batch(REQUEUED).SerializeToString()),
        *[(MIDNIGHT + (records_at or 4_100) + n, records.SerializeToString()) for n in (0, 900)],
    ]
    bucket = str(tmp_path / "bucket")
    (tmp_path / "bucket").mkdir()
    result = stream(messages, MIDNIGHT + 7_000, bucket=bucket, tick_seconds=300)
    logged = Jobs.from_logs(write_events(path, REQUEUED), tmp_path / "sacct.txt", timezone="UTC")
    stored, last = Jobs.from_bucket(bucket), result.snapshots[-1]
    assert (result.rejects, {each.job for each in result.snapshots}) == ([], {"job"})
    assert (last.settings.chips, last.last_failure.reason) == (4, "hardware")
    for by in "job", "host", "reason":
        assert stored.usage(by=by) == logged.usage(by=by)
    assert stored.failures() == logged.failures()


@pytest.mark.parametrize("seed", seeds(8, quick=1))
def test_days_of_requeues_and_resubmissions_stream_as_they_replay(path, sacct, seed):
    chance, events, rows = random.Random(seed), [], []
    now, step, job_id = 0, 0, 10
    for number in range(12):
        start = now + chance.choice([30, 5_000, 100_000])
        end = start + chance.choice([100, 3_000, 12_000])
        state = chance.choice(["PREEMPTED", "NODE_FAIL", "TIMEOUT", "COMPLETED", "CANCELLED"])
        outcome = "SUCCEEDED" if state == "COMPLETED" else "PREEMPTED"
        events += attempt(number, start + 20, end, step, outcome, str(job_id))
        rows.append(row(job_id, now, start, end, state, chance.choice([4, 8])))
        step = 0 if state == "COMPLETED" else step + (end - start) // 20
        now, job_id = end, job_id + (state not in ("PREEMPTED", "NODE_FAIL"))
    logs = open_logs(write_events(path, events), sacct(rows), zone=UTC)
    replay, as_of = Replay(logs.read(), logs.zones, logs.allocations), MIDNIGHT + now + 60
    events += [each for each in replay.events_of("job").others if each.HasField("allocation")]
    ((whole, snapshot),) = replay.ledgers(as_of, OPTIONS)
    # The scheduler's word comes a minute or so after the trainer's.
    deliveries = [(at + 50 * each.HasField("allocation"), each) for at, each in on_time(events)]
    live = streamed_ledger(deliveries, as_of, chance.uniform(900, 4_000))
    streamed = live.tick(as_of)
    # Old time is kept by the minute, and this is counted from inside one.
    assert streamed.unsaved_seconds == pytest.approx(snapshot.unsaved_seconds, abs=60)
    streamed.unsaved_seconds = snapshot.unsaved_seconds
    assert streamed == snapshot
    assert live.history.hours() == whole.history.hours()
    (usage,) = Jobs.from_logs(path, path.with_name("sacct.txt"), timezone="UTC").usage()
    (unmonitored,) = Jobs.from_logs(path.with_name("sacct.txt"), timezone="UTC").usage(
        by="label:user"
    )
    for name in "chip_hours", "queued_hours", "interruptions":
        assert usage[name] == pytest.approx(unmonitored[name]), name


def test_three_ecc_failures_in_two_jobs_lead_the_table_of_hosts(tmp_path):
    def failed(number, host, reason="hardware"):
        failure = {"reason": reason, "host": host, "rank": 5}
        return attempt(number, 1_000 * number, 1_000 * number + 500, 0, "FAILED", "", failure)

    write_events(tmp_path / "a", failed(0, "n7") + failed(1, "n7") + failed(2, "n1", "data"), "a")
    write_events(tmp_path / "b", failed(0, "n7") + failed(1, "n2"), "b")
    jobs = Jobs.from_logs(tmp_path)
    found = [(each["group"], each["hardware_failures"]) for each in jobs.usage(by="host")]
    assert found == [("n7", 3), ("n2", 1), ("n1", 0), ("(unknown)", 0)]
    assert {each["rank"] for each in jobs.failures()} == {5}


def test_a_host_is_named_only_if_its_hours_do_not_explain_its_failures(sacct):
    # n0 has ten times the hours of the others. Slurm never says that n9 was the one.
    rows = [row(100 + n, 0, 0, 1_000 if n else 10_000, nodes=f"n{n}") for n in range(40)]
    rows += [row(200 + n, 0, 0, 1, "NODE_FAIL", nodes="n0") for n in range(3)]
    rows += [row(300 + n, 0, 0, 1, "NODE_FAIL", nodes=f"n[9,{10 + n}]") for n in range(6)]
    hosts = Jobs.from_logs(sacct(rows), timezone="UTC").usage(by="host")
    assert [each["group"] for each in hosts if each["fails_too_often"]] == ["n9"]
    assert (hosts[0]["hardware_failures"], hosts[0]["suspected_failures"]) == (0, 6)
    assert (hosts[1]["group"], hosts[1]["hardware_failures"]) == ("n0", 3)


def test_a_type_without_a_price_has_no_cost(sacct):
    rows = [row(1, 0, 0, HOUR, AllocTRES="gres/gpu:a100=2"), row(2, 0, 0, HOUR)]
    command = "usage", sacct(rows), "--timezone", "UTC", "--price", "A100=$1.50", "--json"
    done = goodstream(*command)
    assert [json.loads(line)["cost"] for line in done.stdout.splitlines()] == [3, None]
    assert "no price for the type (unknown)" in done.stderr
    assert json.loads(goodstream(*command, "--price", "4", "--by", "day").stdout)["cost"] == 11
    assert "--price: 'a100' is not dollars" in goodstream(*command, "--price", "a100").stderr


def test_names_stay_text_in_tables_sheets_and_the_report(sacct, tmp_path):
    name = "=[bold]<b>x"
    source = (
        sacct([row(1, 0, 60, HOUR, "NODE_FAIL", JobName=name, Account=name)]),
        "--timezone",
        "UTC",
    )
    (failure,) = csv.DictReader(goodstream("failures", *source, "--csv").stdout.splitlines())
    assert (failure["job"], failure["time"]) == (f"'{name}-1", "2026-05-29T01:00:00Z")
    sheet = goodstream("usage", *source, "--by", "label:account,day", "--csv").stdout
    (usage,) = csv.DictReader(sheet.splitlines())
    assert (usage["label:account"], usage["day"]) == (f"'{name}", "2026-05-29")
    for command in "usage", "failures", "replay":
        assert f"{name}-1" in goodstream(command, *source).stdout
    assert (
        goodstream("report", *source, "--price", "1", "--out", tmp_path / "r.html").returncode == 0
    )
    page = words((tmp_path / "r.html").read_text())
    for shown in f"{name}-1", "0% Monitored", "0.017 Hours queued", "$1.97 Cost", "n1 1 0 1.0":
        assert shown in page


@pytest.mark.parametrize("kind", ["entries", "text", "events"])
def test_past_logs_are_given_chips_and_labels_where_they_do_not_say(path, kind):
    if kind == "entries":
        write_log(path, SimulatedJob().start().train(50).finish().entries)
    elif kind == "text":
        Megatron().start().train(20).write(path)
    else:
        write_events(path, attempt(0, 0, 500, 0, "SUCCEEDED", "", chips=2))
    (before,) = Jobs.from_logs(path).usage()
    flags = "--chips", 8, "--label", "team=a=b", "--by", "label:team", "--json"
    after = json.loads(goodstream("usage", path, *flags).stdout)
    assert (after["group"], after["goodput_percent"]) == ("a=b", before["goodput_percent"])
    assert after["chip_hours"] == pytest.approx(
        before["chip_hours"] or 8 * before["hours_without_chips"]
    )
