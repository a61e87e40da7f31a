import random

import pytest

from goodstream.accounting.events.gathered import gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.recompute import recompute
from goodstream.common.as_json import to_dict
from support.ledgers import OPTIONS, batch, event, events_of, replayed, span, steps, write_log
from support.read_logs import read
from support.simulated.simulator import EPOCH, SimulatedJob


def test_a_log_that_takes_many_ticks_has_the_figures_of_one(tmp_path):
    job = SimulatedJob(step_seconds=1.05)
    job.loads = True
    job.start().train(14_000, save_every=500).crash(400).start(9_000).train(9_000).finish()
    expected = to_dict(replayed(events_of(job), job.now))
    random.Random(0).shuffle(job.entries)
    assert read(write_log(tmp_path / "log", job.entries)) == expected
    assert expected["cumulative"]["steps_lost"] > 4_000


@pytest.mark.parametrize("until", [21_000, 24_000, 40_000])
def test_a_replayed_ledger_takes_an_event_that_comes_nearly_two_hours_late(until):
    events = [event(EPOCH, "JOB_START"), *steps(EPOCH + 1, 0, 24_000)]
    events += [event(EPOCH + seconds, "HEARTBEAT") for seconds in range(0, 40_000, 600)]
    late_at = EPOCH + min(until, 24_000) - 7_100
    late = span("CUSTOM", late_at, late_at + 0.5, name="eval")
    ledger, _ = recompute(
        "job", gather(("job", e) for e in events).values(), EPOCH + until, OPTIONS
    )
    ledger = Ledger("job", OPTIONS, ledger.dump())
    ledger.add(batch(late))
    assert ledger.tick(EPOCH + until) == replayed(events + late, EPOCH + until)
    assert ledger.custom_names == ["eval"]


def test_a_time_on_the_edge_of_a_millisecond_rounds_as_in_a_stream(tmp_path):
    job = SimulatedJob(start=1_798_507_000).start().train(3)
    job.entries.append({"job_name": "job", "step_count": 3, "step_start_time": 1798507427.1894994})
    from_log = read(write_log(tmp_path / "log", job.entries))
    assert from_log["last_event_at"] == replayed(events_of(job), 1_798_507_500).last_event_at
