"""`sacct`'s records, as text and as JSON. Times are in seconds."""

import json
import random
import warnings

import pytest

from goodstream.ingest.schedulers.slurm import COLUMNS
from goodstream.results import Jobs
from support.simulated.schedulers import HOUR, MIDNIGHT, row, sacct_job, sacct_text

REQUEUED = [
    row(10, 0, 600, HOUR, "PREEMPTED", 4, "n[1-2]"),
    row("10.batch", 600, 600, HOUR, "CANCELLED", 2),
    row("10.0", 600, 600, HOUR, "CANCELLED", 4),
    row(10, HOUR, 2 * HOUR, 3 * HOUR, "NODE_FAIL", 4, "n[1-2]"),
    row(10, 3 * HOUR, 3 * HOUR + 60, 4 * HOUR, "COMPLETED", 4, "n[1-2]"),
]
HELD, QUEUED = 4 * (3_000 + HOUR + HOUR - 60), 600 + HOUR + 60


@pytest.fixture
def read(tmp_path):
    def read(text, timezone="UTC"):
        (tmp_path / "sacct").write_text(text)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            jobs = Jobs.from_logs(tmp_path / "sacct", timezone=timezone)
        read.said = " ".join(str(each.message) for each in said)
        return jobs

    return read


def seconds(jobs, **options):
    """Of chips and in the queue, by group."""
    rows = jobs.usage(**options)
    return {
        e["group"]: (round(e["chip_hours"] * HOUR), round(e["queued_hours"] * HOUR)) for e in rows
    }


def reasons(jobs):
    return [(each["job"], each["reason"], each["host"]) for each in jobs.failures()]


@pytest.mark.parametrize("ending", ["", "|"])
@pytest.mark.parametrize("seed", range(4))
def test_a_requeued_job_in_any_order_of_columns_and_rows_and_twice(read, seed, ending):
    chance, columns = random.Random(seed), [*COLUMNS.split(","), "Elapsed"]
    chance.shuffle(columns)
    text = sacct_text(chance.sample(REQUEUED, len(REQUEUED)), columns, ending)
    jobs = read(text + text)
    assert seconds(jobs) == {"train-10": (HELD, QUEUED)}
    assert reasons(jobs) == [("train-10", "preempted", None), ("train-10", "hardware", None)]
    (usage,), (snapshot,) = jobs.usage(), jobs.snapshots()
    assert (usage["goodput_percent"], usage["monitored_percent"]) == (None, 0)
    assert usage["mean_hours_to_recover"] == pytest.approx((HOUR + 60) / 2 / HOUR)
    assert usage["mean_hours_between_interruptions"] == pytest.approx(HELD / 4 / 2 / HOUR)
    assert (snapshot["state"], snapshot["settings"]["chips"]) == ("finished", 4)
    assert snapshot["cumulative"]["chip_hours"]["total"] == pytest.approx(usage["chip_hours"])
    assert snapshot["settings"]["labels"] == {
        "account": "vision",
        "user": "ada",
        "partition": "gpu",
    }


@pytest.mark.parametrize("last", ["JobName", "Comment", "State"])
@pytest.mark.parametrize("text", ["a|b", "a\nb", "|a\n\n|b|"])
def test_a_name_or_a_comment_may_hold_the_delimiter_or_a_line_break(read, text, last):
    columns = sorted([*COLUMNS.split(","), "Comment"], key=lambda name: name == last)
    if last != "State" and "\n" in text:
        text = text.replace("|", "")
    rows = [row(1, 0, 0, 60, Comment=text), row(2, 0, 0, 60, JobName=text), row(3, 0, 0, 60)]
    assert seconds(read(sacct_text(rows, columns)), by="label:account") == {"vision": (360, 0)}


def test_arrays_components_and_jobs_that_never_ran(read):
    rows = [
        row("4_0", 0, 10, 70),
        row("4_[1-5:2,9%2]", 0, None, 100, "CANCELLED by 7"),
        row("7+0", 0, 30, 90, gpus=8),
        row("7+1", 0, 30, 90, gpus=1, nodes="n2", JobName="reader"),
        row(8, 0, 50, 50, "CANCELLED by 7", nodes="None assigned"),
    ]
    waited = {f"train-4_{task}": (0, 100) for task in (1, 3, 5, 9)}
    jobs = read(sacct_text(rows))
    assert seconds(jobs) == waited | {
        "train-4_0": (120, 10),
        "train-7": (540, 30),
        "train-8": (0, 50),
    }
    assert reasons(jobs) == []


@pytest.mark.parametrize(
    ("resources", "kind", "chips"),
    [
        ("gres/gpu=2,gres/gpu:a100=2", "a100", 2),
        ("gres/gpu:a100=2,gres/gpu:v100=1,mem=1G", "a100+v100", 3),
        ("gres/gpu=1.50K", "(unknown)", 1_536),
        ("cpu=4,gres/gpumem=9,gres/gpuutil=50,gres/gpu=1", "(unknown)", 1),
    ],
)
def test_gpus_are_counted_once(read, resources, kind, chips):
    jobs = read(sacct_text([row(1, 0, 0, 100, AllocTRES=resources)]))
    assert seconds(jobs, by="accelerator_type") == {kind: (100 * chips, 0)}


def test_each_ending_has_its_reason_and_only_a_known_node_is_blamed(read):
    rows = [
        row(1, 0, 0, 1, "FAILED"),
        row(2, 0, 0, 2, "FAILED", ExitCode="0:9"),
        row(3, 0, 0, 3, "FAILED"),
        row("3.0", 0, 0, 3, "OUT_OF_MEMORY"),
        row(4, 0, 0, 4, "TIMEOUT", nodes="n[1-2]"),
        row(5, 0, 0, 5, "NODE_FAIL", nodes="n[1-4]", FailedNode="n3"),
        row(6, 0, 0, 6, "RESIZING"),
    ]
    assert [each[1:] for each in reasons(read(sacct_text(rows, [*rows[0], "FailedNode"])))] == [
        *(("unknown", "n1"), ("killed", "n1"), ("out_of_memory", "n1")),
        *(("time_limit", None), ("hardware", "n3")),
    ]


def test_what_has_not_ended_counts_up_to_the_files_newest_time(read):
    rows = [row(1, 0, 100, None, "RUNNING"), row(2, 0, None, None, "PENDING"), row(3, 0, 0, 400)]
    jobs = read(sacct_text(rows))
    assert seconds(jobs) == {"train-1": (600, 100), "train-2": (0, 400), "train-3": (800, 0)}
    assert [each["state"] for each in jobs.snapshots()] == ["running", "queued", "finished"]
    assert "2 had not ended" in read.said


@pytest.mark.parametrize("column", [{"Elapsed": "2-00:00:10"}, {"ElapsedRaw": "172810"}])
def test_the_elapsed_time_says_how_long_a_job_has_run(read, column):
    running = row(1, 0, 100, None, "RUNNING", **column)
    assert seconds(read(sacct_text([running], list(running)))) == {"train-1": (345_620, 100)}


def test_an_id_that_comes_again_is_charged_to_its_own_account(read):
    rows = [row(7, 0, 10, 60), row(7, 0, 10, 110, nodes="other1", Account="speech")]
    found = seconds(read(sacct_text(rows)), by="label:account")
    assert found == {"vision": (100, 10), "speech": (200, 10)}


def test_a_job_that_never_ran_was_not_interrupted(read):
    assert reasons(read(sacct_text([row(1, 0, None, 9, "DEADLINE")]))) == []


def test_a_period_and_a_day_take_their_part(read):
    jobs = read(sacct_text([row(1, 0, 23 * HOUR, 26 * HOUR)]))
    assert seconds(jobs, by="day", since=MIDNIGHT + 22 * HOUR, until=MIDNIGHT + 25 * HOUR) == {
        "2026-05-29": (2 * HOUR, HOUR),
        "2026-05-30": (2 * HOUR, 0),
    }
    assert jobs.snapshot("train-1", MIDNIGHT + HOUR)["state"] == "queued"


def test_the_hour_that_comes_twice_needs_a_zone(read):
    times = {"Submit": "2026-10-25T02:40:00", "Start": "2026-10-25T02:50:00"}
    text = sacct_text([row(1, 0, 0, 0, **times, End="2026-10-25T02:10:00")])
    assert seconds(read(text, "Europe/Zurich")) == {"train-1": (2 * 1_200, 600)}
    with pytest.raises(ValueError, match="give --timezone"):
        read(sacct_text([row(1, 0, 0, 0, **times, End="2026-10-25T09:00:00")]), None)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (sacct_text(REQUEUED, ["JobID", "State", "End"]), "lacks Submit, Start, AllocTRES"),
        ("JobID    JobName  State\n-------- -------- -----\n1  a  COMPLETED\n", "not the output"),
        (sacct_text([row(1, 0, 0, 9, Start="Ystday 09:00")]), ":2: 'Ystday 09:00' is not a time"),
        (json.dumps({"meta": {"slurm": {}}, "jobs": [{"job_id": 1}]}), "entry 1 lacks 'time'"),
        ('{"meta": {"slurm": {}}, "jobs": [{"job_id": 1', "entry 1 is cut off"),
        ('{"meta": {"plugin": {}}, "errors": [{"source": "start_time"}]}', "see the file's errors"),
    ],
)
def test_a_file_that_cannot_be_used_gets_the_command_to_run(read, text, problem):
    with pytest.raises(ValueError, match=f"{problem}.*sacct --allusers --duplicates"):
        read(text)


@pytest.mark.parametrize(
    "bad", [row("1_[0-999999]", 0, None, 9), row(1, 0, 0, 9, nodes="n[1-999][1-999]")]
)
def test_a_list_past_the_limit_is_refused(read, bad):
    with pytest.raises(ValueError, match=r":2: .*over 100,000"):
        read(sacct_text([bad]))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_new", [False, True])
def test_json_of_old_and_new_versions(read, is_new, indent):
    entries = [
        sacct_job(10, 0, 60, 160, "NODE_FAIL", is_new, **{"failed_node": "n2"} if is_new else {}),
        sacct_job(10, 160, 200, 300, "COMPLETED", is_new),
        *(sacct_job(99 + n, 0, 0, 1, "COMPLETED", is_new, array=4, task=n) for n in range(2_000)),
    ]
    parts = [("meta", {"Slurm": {}}), ("errors", []), ("jobs", entries)]
    jobs = read(json.dumps(dict(reversed(parts) if is_new else parts), indent=indent), None)
    assert seconds(jobs, by="accelerator_type") == {"h100": (400 + 4_000, 100)}
    assert seconds(jobs)["train-4_0"] == (2, 0)
    assert reasons(jobs) == [("train-10", "hardware", "n2" if is_new else None)]
