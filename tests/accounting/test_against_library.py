"""Agreement with ml-goodput-measurement where it is right, and the documented differences."""

import random
import time

import pytest
from ml_goodput_measurement.src.goodput_elastic import ElasticGoodputCalculator

from support.ledgers import events_of, replayed
from support.library import MemoryLog, calculator, window_goodput
from support.simulated.simulator import RECOVERY, RESTORE, SAVE, WASTED, SimulatedJob

# The library reads the real clock.
RECENTLY = time.time() - 86_400


@pytest.mark.parametrize("seed", range(6))
def test_ordinary_restarts_agree_within_half_a_point(seed, tmp_path):
    chance = random.Random(seed)
    job = SimulatedJob(seed=seed, start=RECENTLY, step_seconds=chance.uniform(2, 6)).start()
    for _ in range(seed % 4):
        job.train(chance.randint(300, 900), save_every=200).crash(chance.uniform(60, 900))
        job.start(resume=max(job.checkpoints))
    job.train(300, save_every=200).evaluate(90).train(300, save_every=200).finish()

    library = calculator(MemoryLog(job.entries), tmp_path)
    goodput, badput, _ = library.get_job_goodput(include_badput_breakdown=True)
    ours = replayed(events_of(job), job.now).cumulative
    assert ours.goodput_percent == pytest.approx(goodput, abs=0.5)
    assert ours.disruptions == library.get_job_goodput_details()["disruption_count"]
    percent_by_cause = {cause.name: percent for cause, percent in badput.items()}
    for cause in (WASTED, RECOVERY, SAVE, RESTORE, "TPU_INITIALIZATION", "PROGRAM_STARTUP"):
        percent = 100 * ours.badput_seconds.get(cause, 0) / ours.elapsed_seconds
        assert percent == pytest.approx(percent_by_cause[cause], abs=0.5), cause


def test_slice_efficiencies_agree(tmp_path):
    def count_slices(active, available):
        counts = {"active_slices": active, "available_slices": available, "total_slices": 8}
        job.log(elastic_slice_counts_timestamp=job.now, **counts)

    job = SimulatedJob(start=RECENTLY)
    count_slices(8, 8)
    job.start().train(450, save_every=200).crash(5).resize(resume=400)
    count_slices(5, 7)
    job.train(500).finish()

    library = calculator(MemoryLog(job.entries), tmp_path, ElasticGoodputCalculator)
    library.get_job_goodput()
    details = library.get_job_goodput_details()
    ours = replayed(events_of(job), job.now).cumulative
    for name in ("stepping_slice_efficiency", "available_slice_efficiency"):
        assert 0.5 < getattr(ours, name) == pytest.approx(details[name], abs=1e-4)


def test_the_library_misses_a_job_that_died_forty_minutes_ago(tmp_path):
    job = SimulatedJob(start=RECENTLY).start().train(3000).crash(2400)
    assert window_goodput(calculator(MemoryLog(job.entries), tmp_path), 3600, job.now) > 98
    ours = replayed(events_of(job), job.now).windows[3600]
    assert ours.goodput_percent == pytest.approx(100 * 20 / 60, abs=0.01)
