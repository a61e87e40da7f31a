import random

from goodstream.common.as_json import to_dict
from support.ledgers import events_of, replayed, write_log
from support.read_logs import read
from support.simulated.simulator import SimulatedJob


def test_a_log_that_takes_many_ticks_has_the_figures_of_one(tmp_path):
    job = SimulatedJob(step_seconds=1.05)
    job.loads = True
    job.start().train(14_000, save_every=500).crash(400).start(9_000).train(9_000).finish()
    expected = to_dict(replayed(events_of(job), job.now))
    random.Random(0).shuffle(job.entries)
    assert read(write_log(tmp_path / "log", job.entries)) == expected
    assert expected["cumulative"]["steps_lost"] > 4_000


def test_a_time_on_the_edge_of_a_millisecond_rounds_as_in_a_stream(tmp_path):
    job = SimulatedJob(start=1_798_507_000).start().train(3)
    job.entries.append({"job_name": "job", "step_count": 3, "step_start_time": 1798507427.1894994})
    from_log = read(write_log(tmp_path / "log", job.entries))
    assert from_log["last_event_at"] == replayed(events_of(job), 1_798_507_500).last_event_at
