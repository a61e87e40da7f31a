"""What can go wrong as a pipeline starts, ends, or finds another in its place."""

import json
import signal
from contextlib import ExitStack, contextmanager

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, is_empty

from goodstream.local.broker import SUBSCRIPTION, Broker
from goodstream.pipeline import health, windows
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.sinks import outbox
from goodstream.pipeline.sinks.bucket import BucketSink
from goodstream.pipeline.storage import shared_bucket
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError
from support.bucket import store_job
from support.commands import goodstream
from support.services.cloud_storage import BUCKET, cloud_storage
from support.services.local_mode import FAST, eventually, started, up
from support.simulated.simulator import EPOCH, SimulatedJob
from support.streaming import stream


@pytest.mark.parametrize(
    ("method", "name", "times", "missed"),
    [
        ("read", "jobs/job-2.json", 1, set()),
        ("list", "jobs/", 2, set()),
        ("read", "jobs/job-2.json", 1_000, {"job-2"}),
    ],
    ids=["one read", "the listing", "one object for good"],
)
def test_a_bucket_that_fails_at_the_start_leaves_no_other_job_asleep(
    tmp_path, monkeypatch, method, name, times, missed
):
    names = {f"job-{number}" for number in range(10)}
    for each in names:
        store_job(tmp_path, SimulatedJob(each).start().train(10).crash(900))
    bucket, failures = shared_bucket(str(tmp_path)), []
    sound = getattr(bucket, method)

    def failing(asked):
        if asked == name and len(failures) < times:
            failures.append(asked)
            raise BucketError(f"cannot {method} {asked}")
        return sound(asked)

    monkeypatch.setattr(bucket, method, failing)
    start = EPOCH + 2_000
    snapshots = stream([], start + 130, start=start, bucket=str(tmp_path)).snapshots
    assert failures
    assert {(each.job, each.state) for each in snapshots} == {(x, "down") for x in names - missed}


def _timer(spec):
    return beam.DoFn.TimerParam(spec)


class OutboxWithoutState(outbox._OutboxFn):
    DELIVERY_TIMER, END_TIMER = map(_timer, (outbox._OutboxFn.DELIVERY, outbox._OutboxFn.END))

    def process(self, element, delivery=DELIVERY_TIMER, end=END_TIMER):
        delivery.set(0)
        end.set(EPOCH)


class HeartbeatWithoutState(health._HeartbeatFn):
    TIMER = _timer(health._HeartbeatFn.BEAT)

    def process(self, element, timer=TIMER):
        timer.set(EPOCH)


class TickWithoutState(windows._SlideWindowsFn):
    TIMER = _timer(windows._SlideWindowsFn.TICK)

    def process(self, element, timer=TIMER):
        timer.set(EPOCH)


@pytest.mark.parametrize(
    "make",
    [
        lambda bucket: OutboxWithoutState(BucketSink(bucket), BucketSink(bucket)),
        lambda bucket: HeartbeatWithoutState("events", Settings(bucket)),
        lambda bucket: TickWithoutState(JobAccount, Settings(bucket)),
    ],
    ids=["outbox", "heartbeat", "tick"],
)
def test_a_timer_that_fires_without_state_is_ignored(tmp_path, make):
    """As in apache/beam#32727. Each of these sets the real timers, and stores nothing."""
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        results = pipeline | beam.Create([("key", b"")]) | beam.ParDo(make(str(tmp_path)))
        assert_that(results, is_empty())
    assert list(tmp_path.iterdir()) == []


def test_a_second_pipeline_on_a_folder_refuses_until_the_first_is_dead(tmp_path):
    command = "run", "--subscription", SUBSCRIPTION
    with up(tmp_path) as running:
        second = goodstream(*command, env=running.env)
        assert (second.returncode, "another pipeline" in second.stderr) == (2, True)
        assert running.process.poll() is None
        running.stop(signal.SIGKILL)
    with up(tmp_path) as running:
        assert running.stop() == 0


def test_two_pipelines_on_cloud_storage_both_say_so_and_a_successor_does_not(tmp_path):
    with ExitStack() as stack:
        storage, broker = map(stack.enter_context, (cloud_storage(), Broker(tmp_path)))
        env = {
            "GOODSTREAM_BUCKET": f"gs://{BUCKET}",
            "PUBSUB_EMULATOR_HOST": broker.host,
            "STORAGE_EMULATOR_HOST": storage.url,
        }

        def beat():
            return json.loads(storage.objects.get(layout.HEALTH, (None, "{}"))[1])

        def warned(name):
            return "Two pipelines" in (tmp_path / name).read_text()

        @contextmanager
        def run(name):
            with (
                (tmp_path / name).open("w") as log,
                started("run", "--subscription", SUBSCRIPTION, *FAST, env=env, stderr=log) as child,
            ):
                yield child

        def three_beats_of_a_new_pipeline():
            earlier = beat().get("pipeline_id")
            eventually(lambda: beat().get("pipeline_id") != earlier)
            first = beat()["as_of"]
            eventually(lambda: beat()["as_of"] > first + 9)
            assert not beat()["has_rival"]

        with run("crashed"):
            three_beats_of_a_new_pipeline()
        with run("drained") as process:
            three_beats_of_a_new_pipeline()
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 0
        with run("first"):
            three_beats_of_a_new_pipeline()
            assert not any(map(warned, ("crashed", "drained", "first")))
            with run("second"):
                eventually(lambda: warned("first") and warned("second"))
                eventually(lambda: "Two pipelines" in goodstream("status", env=env).stdout)
