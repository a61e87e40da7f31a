"""A log's time zone is asked for where it changes a figure, and only there."""

import json
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from goodstream.ingest.reader import LogError
from goodstream.results import Jobs
from support.in_process import goodstream
from support.ledgers import write_log
from support.read_logs import read
from support.simulated.outputs import Megatron, Titan, traceback, write_board
from support.simulated.simulator import EPOCH, SimulatedJob

CET, DAY = ZoneInfo("CET"), 86_400
# When Europe's clocks changed.
SPRING = datetime(2026, 3, 29, 1, tzinfo=UTC).timestamp()
AUTUMN = datetime(2025, 10, 26, 1, tzinfo=UTC).timestamp()


def assert_asks(*paths):
    with pytest.raises(LogError, match="give --timezone"):
        read(*paths)


def test_beside_events_of_the_same_job(tmp_path, path):
    write_log(path, SimulatedJob("job").start().train(9).entries)
    output = Titan(start=EPOCH + 900, offset_hours=2)
    output.start(resumed=9).train(20).write(tmp_path / "log")
    assert_asks(tmp_path)
    assert read(tmp_path, zone=CET)["as_of"] == output.now


def test_beside_times_in_the_same_log_that_have_one(tmp_path):
    output = Megatron(offset_hours=2).start().train(20)
    output.lines = [line.replace("] iteration", "+02:00] iteration") for line in output.lines]
    assert_asks(output.write(tmp_path / "log"))
    assert read(tmp_path, zone=CET)["cumulative"]["elapsed_seconds"] == 60


def test_not_beside_tensorboard_files_that_are_left_out(tmp_path):
    log = Titan(offset_hours=2).start().train(20).write(tmp_path / "log")
    write_board(tmp_path / "events", EPOCH, [(EPOCH + n, n, "loss", 1.0) for n in range(1, 9)])
    assert read(tmp_path) == read(log)


@pytest.mark.parametrize(("days", "status"), [(0.01, 2), (2, 0), (3, 2), (30, 0)])
def test_as_of_a_time_that_cuts_or_whose_window_cuts_the_log(tmp_path, days, status):
    log = Titan().start().train(100).finish().write(tmp_path / "log")
    done = goodstream("replay", log, "--as-of", EPOCH + days * DAY)
    assert (done.returncode, "give --timezone" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize(("change", "offsets"), [(SPRING, (1, 2)), (AUTUMN, (2, 1))])
@pytest.mark.parametrize("outage_seconds", [None, 300, 20_000])
def test_across_a_change_of_daylight_saving(tmp_path, change, offsets, outage_seconds):
    output = Titan(start=change - 1_830, offset_hours=offsets[0]).start().train(30, 60)
    output.offset_hours = offsets[1]
    if outage_seconds:
        output.write(tmp_path / "1.out")
        output.wait(outage_seconds).start(resumed=30)
    output.train(30, 60).write(tmp_path / "2.out")
    assert_asks(tmp_path)
    assert read(tmp_path, zone=ZoneInfo("UTC"))["steps_done"] > 0


@pytest.mark.parametrize("change", [SPRING, AUTUMN])
def test_not_where_the_log_shows_that_its_clock_did_not_change(tmp_path, change):
    output = Titan(target=999, start=change - 6 * 3_600).start().train(720, 60)
    output.wait(3_600).start(resumed=720).train(10, 60).write(tmp_path / "log")
    assert read(tmp_path)["cumulative"]["productive_seconds"] == 730 * 60


def test_not_between_a_finished_run_and_the_next(tmp_path):
    output = Titan(start=SPRING - DAY).start().train(100).finish().wait(2 * DAY)
    output.start().train(100).finish().write(tmp_path / "log")
    assert len(read(tmp_path)["earlier_runs"]) == 1


@pytest.mark.filterwarnings("ignore:the logs' times have no zone")
@pytest.mark.parametrize("offset_hours", [-8, 9])
def test_another_jobs_events_change_nothing(tmp_path, path, offset_hours):
    write_log(path, SimulatedJob("vit").start().train(9).entries)
    output = Titan(offset_hours=offset_hours).start().train(20).say(*traceback("MemoryError"))
    log = output.write(tmp_path / "llama" / "log")

    def figures(*paths):
        return [each["cumulative"] for each in Jobs.from_logs(*paths).snapshots()]

    assert figures(log, path) == figures(log) + figures(path)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--since", "2026-05-29"], 2),
        (["--until", "2026-05-29"], 2),
        (["--since", "2026-05-29", "--timezone", "America/New_York"], 0),
        (["--since", "2026-05-28", "--until", "2026-05-30"], 0),
    ],
)
def test_for_a_period_that_may_cut_the_log(tmp_path, flags, status):
    log = Titan().start().train(100).finish().write(tmp_path / "log")
    done = goodstream("usage", log, *flags)
    assert (done.returncode, "give --timezone" in done.stderr) == (status, bool(status))


def test_a_log_that_is_being_written_west_of_utc_is_not_called_dead(tmp_path):
    output = Titan(start=time.time() - 60, offset_hours=-8).start().train(20)
    done = goodstream("replay", output.write(tmp_path / "log"), "--json")
    assert json.loads(done.stdout)["state"] == "training"
