"""The Beam job, under TestStream, against `goodstream replay` on the same entries."""

import json
import random

import pytest

from goodstream.common.as_json import to_dict
from support.commands import goodstream
from support.ledgers import batch, events_of, on_time, replayed, write_log
from support.seeds import seeds
from support.simulated.simulator import eventful_job
from support.streaming import stream_snapshots

SEND_SECONDS = 400
GRACE_SECONDS = 1000


@pytest.mark.parametrize("seed", seeds(3, quick=1))
def test_every_tick_equals_a_replay_though_messages_repeat_and_overtake(seed, tmp_path):
    job, chance = eventful_job(seed, attempts=3), random.Random(seed)
    events = events_of(job)
    batches = {}
    for seconds, event in on_time(events):
        batches.setdefault((seconds // SEND_SECONDS + 1) * SEND_SECONDS, []).append(event)
    messages = [
        (sent + chance.randrange(550), batch(part).SerializeToString())
        for sent, part in batches.items()
        for _ in range(chance.choice([1, 1, 2]))
    ]
    snapshots = stream_snapshots(
        messages, job.now + 3000, tick_seconds=600, grace_seconds=GRACE_SECONDS
    )

    assert snapshots[-1].as_of > job.now
    assert len(snapshots) > 10
    assert snapshots == [replayed(events, snapshot.as_of) for snapshot in snapshots]
    log = write_log(tmp_path / "log", job.entries)
    printed = goodstream("replay", log, "--as-of", snapshots[-1].as_of, "--json").stdout
    assert json.loads(printed) == to_dict(snapshots[-1])
