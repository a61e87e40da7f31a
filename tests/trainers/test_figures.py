"""What the accounting makes of recorded jobs."""

from datetime import UTC, datetime, timedelta

import pytest

from goodstream.trainers import create_goodput_recorder
from support.launched import snapshots
from support.trainers import Event, of_kind, read_events

BEGAN = datetime.now(UTC) - timedelta(hours=1)


def at(seconds):
    return BEGAN + timedelta(seconds=seconds)


def replay(path, as_of_seconds):
    (snapshot,) = snapshots(path, "--as-of", at(as_of_seconds).timestamp())
    return snapshot


def record_steps(recorder, steps, from_seconds, step_seconds):
    for index, step in enumerate(steps):
        when = at(from_seconds + index * step_seconds)
        recorder.record_data_loading_start_time(when - timedelta(milliseconds=1))
        recorder.record_data_loading_end_time(when)
        recorder.record_step_start_time(step, when)


def test_the_figures_survive_an_outage_that_sheds_most_steps(settings, path):
    path.symlink_to(path)  # Nothing can be written for now.
    recorder = create_goodput_recorder(settings)
    recorder.record_job_start_time(at(0))
    record_steps(recorder, range(20_000), 10, 0.01)
    # It stalls for 100 s, trains for 100 s more, is down for 90 s, and loses 50 s of steps.
    record_steps(recorder, range(20_000, 30_000), 310, 0.01)
    recorder.record_job_start_time(at(500))
    record_steps(recorder, range(25_000, 45_000), 500.01, 0.01)
    path.unlink()
    recorder.record_job_end_time(at(700))

    assert of_kind(read_events(path), Event.DROPPED)
    figures = replay(path, 700)
    assert figures["disruptions"] == 1
    assert figures["cumulative"]["goodput_percent"] == pytest.approx(100 * 450 / 700, abs=0.2)


@pytest.mark.parametrize(("crashes", "elapsed_seconds"), [(False, 100), (True, 1000)])
def test_only_a_crashed_jobs_goodput_goes_on_falling(settings, path, crashes, elapsed_seconds):
    recorder = create_goodput_recorder(settings)
    recorder.record_job_start_time(at(0))
    record_steps(recorder, range(99), 1, 1)
    try:
        if crashes:
            raise MemoryError
        recorder.record_job_end_time(at(100))
    except MemoryError:
        recorder.record_job_end_time(at(100))
    goodput = replay(path, 1000)["cumulative"]["goodput_percent"]
    assert goodput == pytest.approx(100 * 99 / elapsed_seconds, abs=0.2)


@pytest.mark.parametrize(
    ("target", "preempted", "state_between", "disruptions", "elapsed_seconds"),
    [
        (0, False, "finished", [], 200),
        (198, False, "down", ["early_exit"], 400),
        (0, True, "down", ["preemption"], 400),
    ],
)
def test_the_gap_before_a_resumption_is_badput_unless_it_follows_a_success(
    settings, path, target, preempted, state_between, disruptions, elapsed_seconds
):
    recorder = create_goodput_recorder(settings | {"goodput_target_steps": target})
    for start_seconds, steps in [(0, range(99)), (300, range(99, 198))]:
        recorder.record_job_start_time(at(start_seconds))
        record_steps(recorder, steps, start_seconds + 1, 1)
        if preempted and not start_seconds:
            recorder.record_preemption()
        recorder.record_job_end_time(at(start_seconds + 100))
    assert replay(path, 200)["state"] == state_between
    figures = replay(path, 400)
    assert figures["state"] == "finished"
    assert [each["kind"] for each in figures["recent_disruptions"]] == disruptions
    goodput = figures["cumulative"]["goodput_percent"]
    assert goodput == pytest.approx(100 * 198 / elapsed_seconds, abs=0.2)
