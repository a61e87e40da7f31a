"""The whole graph on the patched runner."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty

from goodstream.local import patches
from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.local.direct import run_directly
from goodstream.local.service import PROJECT, LocalError, Service
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.sinks import time_series
from support.services.local_mode import eventually, publish
from support.streaming import Event, batch


@pytest.fixture
def broker(tmp_path, monkeypatch):
    with Broker(tmp_path) as broker:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", broker.host)
        yield broker


@contextmanager
def running(settings):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_directly, SUBSCRIPTION, settings, stop)
        try:
            yield
        finally:
            stop.set()
    future.result()


def whole_job(name):
    now = time.time()
    return batch(name, (now - 9, Event.JOB_START), (now - 5, Event.JOB_END))


@pytest.mark.slow
def test_pulls_and_finished_jobs_leave_nothing_in_the_runner(broker, tmp_path):
    with running(Settings(str(tmp_path), tick_seconds=1, grace_seconds=1)):
        publish(broker.host, TOPIC, whole_job("a"))
        eventually((tmp_path / "ledgers/a.pb").exists)
        steps = [each for each in gc.get_objects() if type(each) is patches._Watermarks]
        ticking = [each for each in steps if "SlideJobs" in each._label]
        assert ticking
        eventually(lambda: not any(each._keyed_states for each in ticking))
        assert max(len(each._pending) for each in steps) <= 2


def test_stopping_saves_what_no_tick_has_seen(broker, tmp_path):
    with running(Settings(str(tmp_path), tick_seconds=3600)):
        publish(broker.host, TOPIC, batch("a", (time.time(), Event.JOB_START)), b"\xff")
    assert (tmp_path / "ledgers/a.pb").exists()
    assert len(list(tmp_path.glob("rejects/*/*.json"))) == 1


@pytest.mark.slow
def test_the_bucket_is_written_while_monitoring_is_down_and_the_points_follow(broker, tmp_path):
    is_up, refused, taken = threading.Event(), [], []

    def create(request, context):
        if not is_up.is_set():
            refused.append(request)
            context.abort(grpc.StatusCode.UNAVAILABLE, "down")
        taken.extend(request.time_series)
        return Empty()

    service = {"CreateTimeSeries": (time_series.Request, create)}
    with (
        Service("flaky", 0, {"google.monitoring.v3.MetricService": service}) as flaky,
        running(Settings(str(tmp_path), PROJECT, flaky.host, tick_seconds=1, grace_seconds=1)),
    ):
        publish(broker.host, TOPIC, whole_job("a"))
        eventually(lambda: refused)
        publish(broker.host, TOPIC, whole_job("b"))
        eventually((tmp_path / "jobs/b.json").exists)
        is_up.set()
        eventually(lambda: {each.resource.labels["job"] for each in list(taken)} >= {"a", "b"})


def test_a_message_as_large_as_pubsub_allows_is_read(broker, tmp_path):
    with running(Settings(str(tmp_path))):
        publish(broker.host, TOPIC, b"\xff" * 9_000_000)
        eventually(lambda: list(tmp_path.glob("rejects/*/*.json")))


def test_a_missing_subscription_ends_the_pipeline_with_its_name(broker, tmp_path):
    with pytest.raises(LocalError, match=r"not found.*-typo"):
        run_directly(f"{SUBSCRIPTION}-typo", Settings(str(tmp_path)), threading.Event())
