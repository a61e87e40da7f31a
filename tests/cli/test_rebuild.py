import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from goodstream.results import Jobs
from support.commands import goodstream
from support.ledgers import event, steps
from support.rebuilt import files, store
from support.simulated.simulator import EPOCH

V1 = Path(__file__).parents[1] / "formats/v1"
RUN = [event(EPOCH, "JOB_START"), *steps(EPOCH + 100, 0, 300), event(EPOCH + 400, "JOB_END")]
WITHOUT_BEAM = """
import sys; sys.modules['apache_beam'] = None
from goodstream.cli.main import main; main()
"""


@pytest.fixture
def bucket(tmp_path):
    """Three jobs with damaged ledgers and no snapshots. `b` has no archive either."""
    for job in "a", "b", "c/\x1b":
        store(tmp_path, RUN, job, pieces=2)
    for ledger in tmp_path.glob("ledgers/*"):
        ledger.write_bytes(b"damaged")
    for name in "jobs", "events/b":
        shutil.rmtree(tmp_path / name)
    return tmp_path


def assert_all_but_b(done, bucket):
    assert done.returncode == 1, done.stderr
    assert done.stdout.splitlines()[:2] == [
        "a: rebuilt: goodput ≤75.0% over 6m 40s",
        "c/\\x1b: rebuilt: goodput ≤75.0% over 6m 40s",
    ]
    assert "b: not rebuilt: the archive has no events" in done.stderr
    found = Jobs.from_bucket(bucket).snapshots()
    assert [each["cumulative"]["productive_seconds"] for each in found] == [300, 300]
    copies = Path(done.stdout.split()[-1])
    assert (copies / "ledgers/a.pb").read_bytes() == b"damaged"


def test_named_jobs_need_no_beam_and_a_bad_one_stops_no_other(bucket):
    def run(*arguments):
        command = [sys.executable, "-c", WITHOUT_BEAM, "rebuild", "--bucket", bucket, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert_all_but_b(run("a", "b", "c/\x1b"), bucket)
    assert "'pipeline' extra" in run("--all").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        [],
        [
            "--runner",
            "DirectRunner",
            "--direct_num_workers=2",
            "--direct_running_mode=multi_processing",
        ],
    ],
    ids=["plain", "processes"],
)
def test_the_fleet_is_rebuilt_by_a_batch_job(bucket, flags):
    assert_all_but_b(goodstream("rebuild", "--all", "--bucket", bucket, *flags), bucket)


@pytest.mark.slow
def test_nothing_is_replaced_if_no_copy_can_be_kept(bucket):
    (bucket / "replaced").touch()
    for target, status in ("a", 1), ("--all", 2):
        done = goodstream("rebuild", target, "--bucket", bucket)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False)
        assert "replaced/" in done.stderr
        assert (bucket / "ledgers/a.pb").read_bytes() == b"damaged"


def test_a_ledger_of_the_first_release_is_rebuilt_from_its_event_file(tmp_path):
    bucket = shutil.copytree(V1 / "bucket", tmp_path / "bucket")
    done = goodstream("rebuild", "job", "--bucket", bucket, "--logs", V1 / "events.jsonl")
    assert done.returncode == 0, done.stderr
    stored = Jobs.from_bucket(bucket)
    snapshot = stored.snapshot("job")
    logged = Jobs.from_logs(V1 / "events.jsonl").snapshot("job", snapshot["as_of"])
    assert snapshot["cumulative"] == logged["cumulative"]
    assert stored.usage()[0]["goodput_percent"] == round(100 * 345 * 1_800 / 661_638.667, 4)
    (copy,) = bucket.glob("replaced/*/ledgers/job.pb")
    assert copy.read_bytes() == (V1 / "bucket/ledgers/job.pb").read_bytes()


@pytest.mark.slow
def test_text_logs_are_the_named_jobs(bucket, tmp_path_factory):
    log = tmp_path_factory.mktemp("logs") / "out.txt"
    log.write_text("".join(f"{EPOCH + n:.0f} step {n}\n" for n in range(400)))
    flags = "--logs", log, "--pattern", r"(?P<time>\d+) step (?P<step>\d+)", "--bucket", bucket
    done = goodstream("rebuild", "b", *flags)
    assert done.returncode == 0, done.stderr
    status = json.loads(goodstream("status", "b", "--bucket", bucket, "--json").stdout)
    assert status["highest_surviving_step"] >= 399


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either the names of jobs or --all"),
        (["a", "--all"], "either the names of jobs or --all"),
        (["a", "--dry-run"], "no flag --dry-run"),
        (["a", " "], "name"),
        (["a", "--timezone", "UTC"], "are for --logs"),
        (["--all", "--logs", "x"], "not for --all"),
        (["--all", "--acept-loss"], "nor Beam takes --acept-loss"),
        (["--all", "--runner=PrismRunner"], "give DirectRunner or DataflowRunner"),
        (["--all", "--runner=DataflowRunner", "--no_auth"], "need gs://"),
    ],
)
def test_mistakes_change_nothing(bucket, arguments, message):
    before = files(bucket)
    done = goodstream("rebuild", *arguments, "--bucket", bucket)
    assert (done.returncode, files(bucket)) == (2, before)
    assert message in done.stderr
