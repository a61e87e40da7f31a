import tracemalloc
from collections import Counter

import pytest

from goodstream.accounting.ledger import Ledger
from support.ledgers import OPTIONS, batch, event, events_of, steps
from support.simulated.simulator import SimulatedJob, eventful_job

DAY = 86_400


def stored_ledger(job):
    ledger = Ledger("job", OPTIONS)
    ledger.add(batch(events_of(job)))
    snapshot = ledger.tick(job.now)
    return Ledger("job", OPTIONS, ledger.dump()), snapshot


@pytest.mark.parametrize("seed", range(3))
def test_the_stretches_add_up_to_the_run_and_the_curves_end_at_the_snapshot(seed):
    ledger, snapshot = stored_ledger(eventful_job(seed))
    samples = ledger.curves([3600], 77)
    total = Counter()
    for sample in samples:
        assert sample.stretch.elapsed_seconds == pytest.approx(sample.end - sample.start, abs=0.01)
        total.update(dict(sample.stretch.badput_seconds))
    assert total == pytest.approx(dict(snapshot.cumulative.badput_seconds), abs=0.1)
    assert samples[-1].windows[3600].goodput_percent == pytest.approx(
        snapshot.windows[3600].goodput_percent, abs=0.001
    )


def test_a_window_that_reaches_into_the_archive_has_no_point():
    ledger, _ = stored_ledger(SimulatedJob(step_seconds=600).start().train(8 * 144))
    samples = ledger.curves([DAY], 100)
    assert samples[-1].end - samples[0].start == pytest.approx(5 * DAY, abs=4 * 3600)
    assert [DAY in s.windows for s in samples] == [s.end - DAY >= samples[0].start for s in samples]
    assert samples[0].cumulative.elapsed_seconds > 2 * DAY


def test_the_memory_of_curves_does_not_grow_with_samples_times_restarts():
    def peak_bytes(restarts):
        ledger = Ledger("job", OPTIONS)
        for n in range(restarts):
            ledger.add(batch([event(60 * n, "JOB_START"), *steps(60 * n + 10, 0, 3)]))
        ledger.tick(60 * restarts)
        tracemalloc.start()
        ledger.curves([3600], 100)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    # An attempt's rows take 1.5 KB. A number for it in each sample would take several times that.
    assert peak_bytes(900) - peak_bytes(300) < 600 * 3_000
