"""Each sink is spoiled for a minute, while jobs go on, finish and lie silent."""

import itertools
import json
import time
from contextlib import contextmanager

import pytest

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION
from goodstream.storage import layout
from support.ci import shard
from support.outcomes import payloads, recent_job
from support.services.deployment import deployment
from support.services.local_mode import eventually

FAULT_SECONDS = 60


@contextmanager
def spoiled(running, sink, mode):
    network, started = running.networks[sink], time.monotonic()
    # Two uploads in five fail: before or after they are stored, and with or without a retry
    # in the client.
    faults, dealt = itertools.cycle([503, None, "unanswered", None, None, 403, None, 429, None]), []
    if mode != "in part":
        network.mode = mode
    elif sink == "monitoring":
        running.monitoring.flaky = True
    else:
        running.storage.fault = lambda name: dealt.append(name) or next(faults)
    yield
    time.sleep(max(started + FAULT_SECONDS - time.monotonic(), 0))
    assert network.spoiled or running.monitoring.failed or dealt
    network.mode, running.monitoring.flaky, running.storage.fault = "up", False, lambda name: None


def ci_run(seconds):
    run = shard(0, {"m.C.t": seconds}, run_micros=time.time_ns() // 1_000 - 10**8)
    return EventBatch(version=EVENTS_VERSION, ci_shard=run).SerializeToString()


@pytest.mark.parametrize("mode", ["down", "hung", "slow", "in part"])
@pytest.mark.parametrize("sink", ["bucket", "monitoring"])
def test_a_bad_minute_of_one_sink_costs_neither_sink_a_figure(tmp_path, sink, mode):
    ending, lasting, new = (recent_job(name, seed) for seed, name in enumerate(["a", "b", "c"]))
    silent = recent_job("silent", finished=False)
    with deployment(tmp_path) as running:
        sinks = running.sinks
        running.publish(*payloads(silent, 10_000), *payloads(ending)[:9], *payloads(lasting)[:9])
        for job in silent, ending, lasting:
            eventually(lambda job=job: sinks.goodput_points(job.name) and sinks.snapshot(job.name))

        with spoiled(running, sink, mode):
            running.publish(*payloads(ending)[9:], *payloads(lasting)[9:15], *payloads(new))
            running.publish(b"\xff", ci_run(12))
            # The fault lasts until the other sink has the job's end.
            (sinks.expect_in_monitoring if sink == "bucket" else sinks.expect_in_bucket)(ending)
        recovered = time.time()
        running.publish(*payloads(lasting)[15:])

        sinks.expect(ending, lasting, new)
        sinks.expect_every_point(silent, until=recovered)
        eventually(lambda: sinks.snapshot(silent.name)["as_of"] > recovered)
        sinks.expect_in_bucket(silent)
        assert (
            json.loads(eventually(lambda: sinks.read(layout.baseline("unit"))))["unit::m.C.t"] == 12
        )
        assert len(eventually(lambda: running.objects(layout.REJECTS))) == 1
        for job in ending, lasting, new:
            eventually(lambda job=job: sinks.read(layout.ledger(job.name)))
