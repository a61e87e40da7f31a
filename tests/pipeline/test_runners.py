"""Where runners differ: worker processes, duplicates, and timers that fire when they should not."""

import json
import threading
import time

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.userstate import RuntimeTimer

from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.local.direct import run_directly
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.local.points import read_points
from goodstream.local.service import PROJECT
from goodstream.pipeline import graph, windows
from goodstream.pipeline.settings import Settings
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION
from support.ci import START, shard
from support.services.local_mode import publish
from support.streaming import Event, batch, stream, training


def whole_job(name, start, seconds):
    end = start + seconds
    return [*training(name, start, seconds), (end, batch(name, (end, Event.JOB_END)))]


@pytest.mark.slow
def test_the_whole_graph_runs_in_worker_processes_over_the_fn_api(tmp_path, monkeypatch):
    start = round(time.time()) - 600
    run = shard(0, {"m.C.t": 7}, run_micros=start * 10**6)
    messages = [
        *whole_job("a", start, 90) * 2,
        *training("b", start, 60),
        (start, EventBatch(version=EVENTS_VERSION, ci_shard=run).SerializeToString()),
        (start, b"\xff"),
    ]
    source = beam.Create(messages) | beam.MapTuple(
        lambda seconds, data: beam.window.TimestampedValue(data, seconds)
    )
    monkeypatch.setattr(beam.io, "ReadFromPubSub", lambda subscription: source)
    options = PipelineOptions(["--direct_running_mode=multi_processing", "--direct_num_workers=2"])
    with MonitoringEndpoint(tmp_path) as monitoring:
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            # The input ends, which is a drain, when the clock stands at 200 s.
            settings = Settings(
                str(tmp_path),
                PROJECT,
                monitoring.host,
                sink_shards=2,
                clock=lambda seconds: min(max(seconds, start + 90), start + 200),
            )
            graph.build(pipeline, SUBSCRIPTION, settings)
        points = read_points(monitoring.host, "job/steps_completed", job="a", window="life")

    def stored(name):
        return json.loads((tmp_path / name).read_bytes())

    assert max(each.value for each in points) == 90
    assert stored("jobs/a.json")["cumulative"]["elapsed_seconds"] == 90
    assert stored("jobs/a.json")["disruptions"] == 0
    assert stored("jobs/b.json")["as_of"] <= start + 200
    assert stored("baselines/unit.json")["unit::m.C.t"] == 7
    assert (stored("health.json")["rejects"], stored("health.json")["stopped"]) == (1, True)
    assert sorted(each.name for each in (tmp_path / "ledgers").iterdir()) == ["a.pb", "b.pb"]


def test_the_production_graph_starts_locally_and_counts_a_duplicate_once(tmp_path, monkeypatch):
    payloads = [data for _, data in whole_job("a", time.time() - 100, 90)]
    snapshot = tmp_path / "jobs/a.json"

    class StopAtSnapshot(threading.Event):
        deadline = time.monotonic() + 120

        def is_set(self):
            return snapshot.exists() or time.monotonic() > self.deadline

    with Broker(tmp_path) as broker:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", broker.host)
        publish(broker.host, TOPIC, *payloads, payloads[1], payloads[0])
        settings = Settings(str(tmp_path), tick_seconds=1, grace_seconds=1)
        run_directly(SUBSCRIPTION, settings, StopAtSnapshot())
    life = json.loads(snapshot.read_bytes())["cumulative"]
    assert (life["steps_completed"], life["steps_lost"], life["disruptions"]) == (90, 0, 0)


def test_timers_that_fire_early_or_after_their_key_has_ended_change_nothing(tmp_path, monkeypatch):
    def ticks(folder):
        (tmp_path / folder).mkdir()
        return stream(whole_job("a", START, 90), START + 600, bucket=str(tmp_path / folder)).ticks

    expected = ticks("sound")
    set_timer, clear, asked = RuntimeTimer.set, windows._Cells.clear, []

    def set_early_at_first(timer, timestamp, **more):
        # Those of the archive's outbox are not in the simulated time.
        if not START <= timestamp <= START + 600:
            return set_timer(timer, timestamp, **more)
        set_timer(timer, timestamp if timestamp in asked else timestamp - 10, **more)
        return asked.append(timestamp)

    def clear_but_leave_a_timer(cells):
        clear(cells)
        set_timer(cells.loop.timer, asked[-1] + 5)

    monkeypatch.setattr(RuntimeTimer, "set", set_early_at_first)
    monkeypatch.setattr(windows._Cells, "clear", clear_but_leave_a_timer)
    assert ticks("faulty") == expected
    assert expected[-1].job.cumulative.steps_completed == 90
    # Each timer did fire early, and was set again.
    assert len(asked) == 2 * len(set(asked))
