import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.commands import goodstream
from support.ledgers import write_log
from support.simulated.simulator import EPOCH, WASTED, SimulatedJob


@pytest.mark.slow
def test_tensorboards_own_reader_reads_the_curves(tmp_path):
    job = SimulatedJob("../a b", step_seconds=10).start().train(500, save_every=400)
    job.evaluate(60, "my eval").crash(5000).start(400).train(500).finish()
    log = write_log(tmp_path / "log", job.entries)
    # The second export replaces the first.
    for flags in (["--as-of", EPOCH + 1000], []):
        assert (
            goodstream("replay", log, "--tensorboard-dir", tmp_path / "tb", *flags).returncode == 0
        )

    [run] = (tmp_path / "tb").glob("*/goodput")
    reader = EventAccumulator(str(run)).Reload()
    truth = job.truth()
    for tag, label in [
        ("goodput/goodput", "productive"),
        (f"badput/{WASTED.lower()}", WASTED),
        ("badput/custom_badput_events/my_eval", "CUSTOM_BADPUT_EVENTS"),
    ]:
        last = reader.Scalars(tag)[-1]
        assert last.value == pytest.approx(100 * truth[label] / truth.total(), abs=0.05)
        assert (last.step, last.wall_time) == (900, pytest.approx(job.now, abs=0.01))
    hourly = reader.Scalars("goodput/last_1h")
    assert len(hourly) == 1000
    assert [point.step for point in hourly] == sorted(point.step for point in hourly)
    assert (min(p.value for p in hourly[100:]), round(hourly[-1].value)) == (0, 100)
