import gzip
import json
import random

import pytest

from goodstream.common.as_json import to_dict
from goodstream.trainers.delivery.destination import open_destination
from support.commands import goodstream
from support.ledgers import batch, events_of, replayed, settings, write_log
from support.simulated.simulator import EPOCH, SimulatedJob


def restarted(name="job"):
    job = SimulatedJob(name)
    job.loads = True
    return (
        job.start().train(100, save_every=60).evaluate(30).crash(200).start(60).train(50).finish()
    )


JOB = restarted()
EXPECTED = to_dict(replayed(events_of(JOB), JOB.now))
LINES = "".join(json.dumps(entry) + "\n" for entry in JOB.entries)
# Cloud Logging exports are newest first, and every number in them is a float.
EXPORTED = [
    {"insertId": str(n), "jsonPayload": json.loads(json.dumps(entry), parse_int=float)}
    for n, entry in enumerate(reversed(JOB.entries))
]


def replay_json(*arguments):
    done = goodstream("replay", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def write_events(path, events):
    destination = open_destination(str(path))
    destination.send(batch(events), 5)
    destination.close()
    return path


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(LINES.encode(), id="lines"),
        pytest.param(gzip.compress(LINES.encode()), id="gzip"),
        pytest.param(LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"), id="notepad"),
        pytest.param(json.dumps(EXPORTED, indent=2).encode(), id="gcloud"),
        pytest.param("\n".join(map(json.dumps, EXPORTED)).encode(), id="sink"),
        pytest.param("\n".join(json.dumps(e, indent=2) for e in EXPORTED).encode(), id="jq"),
    ],
)
def test_every_form_of_a_log_gives_the_same_figures(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    assert replay_json(tmp_path / "log") == ([EXPECTED], "")


def test_an_event_file_survives_a_kill_in_mid_line(tmp_path):
    events = events_of(JOB)
    path = write_events(tmp_path / "events", events[:200])
    path.write_bytes(path.read_bytes() + path.read_bytes()[:90])
    [snapshot], stderr = replay_json(write_events(path, events[200:]))
    assert snapshot == EXPECTED
    assert "events:2: skipped a line that was cut off" in stderr


def test_many_jobs_in_many_files_in_any_order_among_other_entries(tmp_path):
    entries = [*JOB.entries, *JOB.entries[:50], *restarted("b").entries, {"textPayload": "hi"}, 3]
    random.Random(0).shuffle(entries)
    logs = [write_log(tmp_path / str(n), entries[n::3]) for n in range(3)]
    snapshots, stderr = replay_json(*logs)
    assert snapshots == [{**EXPECTED, "job": "b"}, EXPECTED]
    assert "not goodput events: 2" in stderr


def test_a_last_line_that_was_cut_off_is_only_a_warning(tmp_path):
    (tmp_path / "log").write_text(LINES + '{"job_name": "job", "job_sta')
    [snapshot], stderr = replay_json(tmp_path / "log")
    assert snapshot == EXPECTED
    assert f"log:{len(JOB.entries) + 1}: skipped" in stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"job_name": "a", "job_start_time": 1}\n{"job_na\n{}\n', "log:2: not valid JSON"),
        ('\n{"job_name": "a", "job_start_time": "soon"}\n', "log:2: job_start_time must be"),
        (
            '[\n{},\n{"jsonPayload": {"job_name": "a", "step_start_time": 1}}\n]',
            "log:3: step_count",
        ),
        ('[\n{},\n{"a": }\n]', "log:3: not valid JSON"),
        ('{"job":"a","event_batch":"!"}\n', "log:1: event_batch is damaged"),
        ("", "found no goodput events"),
        (None, "log: No such file"),
    ],
)
def test_a_broken_log_is_named_by_file_and_line(tmp_path, content, message):
    if content is not None:
        (tmp_path / "log").write_text(content)
    done = goodstream("replay", tmp_path / "log")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_as_of_windows_and_exclusions(tmp_path):
    log = write_events(tmp_path / "log", [*events_of(JOB), settings(EPOCH, windows_seconds=[77])])
    assert list(replay_json(log)[0][0]["windows"]) == ["77"]
    flags = [
        "--as-of",
        "2026-05-28T22:31:40+02:00",
        "--windows",
        "1m,1.5h",
        "--exclude",
        "OTHER,evl",
    ]
    [snapshot], stderr = replay_json(log, *flags)
    assert "'evl' is no custom event" in stderr
    assert (snapshot["as_of"], list(snapshot["windows"])) == (EPOCH + 300, ["60", "5400"])
    assert snapshot["cumulative"]["elapsed_seconds"] == 299


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--as-of", "2026-05-28 20:31", "no time zone"),
        ("--as-of", "1780000000000", "milliseconds"),
        ("--as-of", "5", "had started by 1970-01-01 00:00:05"),
        ("--windows", "1h,0", "not a positive duration"),
    ],
)
def test_bad_flags(tmp_path, flag, value, message):
    done = goodstream("replay", write_log(tmp_path / "log", JOB.entries), flag, value)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_table_shows_causes_and_keeps_names_as_text(tmp_path):
    job = restarted("[red]x[/red]\x1b[2J")
    table = goodstream("replay", write_log(tmp_path / "log", job.entries)).stdout
    assert r"[red]x[/red]\x1b[2J: finished at step 109" in table
    assert f"{EXPECTED['cumulative']['goodput_percent']:.1f}%" in table
    assert [line.split()[-2:] for line in table.splitlines() if "Outage" in line] == [["3m", "20s"]]


def test_a_log_of_a_known_format_gets_its_reason_and_no_list_of_formats(tmp_path):
    (tmp_path / "hf.log").write_text("{'loss': 2.1, 'learning_rate': 1e-05, 'epoch': 0.1}\n")
    done = goodstream("replay", tmp_path)
    assert (done.returncode, "they have no times" in done.stderr) == (2, True)
    assert "The formats are" not in done.stderr
    (tmp_path / "other.log").write_text("hello\n")
    assert "The formats are" in goodstream("replay", tmp_path).stderr
