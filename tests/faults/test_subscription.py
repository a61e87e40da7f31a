"""`goodstream run` on a subscription that outlives it, hangs, or has a second reader."""

import json
import signal
import time
from contextlib import ExitStack

import pytest

from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.storage import layout
from goodstream.storage.results import Results
from support.commands import goodstream
from support.ledgers import events_of, replayed
from support.outcomes import payloads, recent_job
from support.services.local_mode import FAST, eventually, publish, started
from support.services.relay import Relay
from support.streaming import Event, batch, training


class WatchedBroker(Broker):
    """`acknowledged` has the payloads that will not come again."""

    def __init__(self, folder):
        self.acknowledged, self._payloads = set(), {}
        super().__init__(folder)

    def _pull(self, request, context):
        response = super()._pull(request, context)
        self._payloads.update((x.ack_id, x.message.data) for x in response.received_messages)
        return response

    def _acknowledge(self, request, context):
        response = super()._acknowledge(request, context)
        self.acknowledged.update(map(self._payloads.get, request.ack_ids))
        return response


@pytest.fixture
def broker(tmp_path):
    with WatchedBroker(tmp_path) as broker:
        yield broker


@pytest.fixture
def results(tmp_path):
    (tmp_path / "bucket").mkdir()
    return Results(str(tmp_path / "bucket"))


def run(host, bucket, *flags, stderr=None):
    arguments = "--subscription", SUBSCRIPTION, "--bucket", bucket, *FAST, *flags
    return started("run", *arguments, env={"PUBSUB_EMULATOR_HOST": host}, stderr=stderr)


def step_of(snapshot):
    return snapshot.highest_surviving_step if snapshot else 0


def wait_for_heartbeats(results, seconds):
    until = time.time() + seconds
    eventually(lambda: (health := results.health()) and health.as_of > until)


def test_sigkill_loses_nothing_and_shows_no_gap(broker, results):
    job = recent_job("a")
    parts = payloads(job)
    with run(broker.host, results.location) as process:
        publish(broker.host, TOPIC, *parts[:5])
        seen = eventually(lambda: results.ledger("a") and step_of(results.job("a")))
        # These have a crash and a rollback, and are minutes away from the next backup.
        publish(broker.host, TOPIC, *parts[5:15])
        eventually(lambda: step_of(results.job("a")) > seen + 200)
        # Longer than the subscription's deadline.
        wait_for_heartbeats(results, 15)
        process.send_signal(signal.SIGKILL)
    publish(broker.host, TOPIC, *parts[15:])
    with run(broker.host, results.location):
        first = eventually(lambda: (found := results.job("a")).state == "finished" and found)
        assert first.cumulative == replayed(events_of(job), first.as_of).cumulative
        eventually(lambda: set(parts) <= broker.acknowledged)


def test_what_the_bucket_has_not_taken_stays_in_the_subscription(broker, results, tmp_path):
    now = time.time()
    job, bad = batch("a", (now - 9, Event.JOB_START), (now - 5, Event.JOB_END)), b"\xff"
    with run(broker.host, results.location):
        for payload, prefix in (job, layout.ARCHIVE), (bad, layout.REJECTS):
            obstacle = tmp_path / "bucket" / prefix
            obstacle.touch()
            publish(broker.host, TOPIC, payload)
            wait_for_heartbeats(results, 15)
            assert payload not in broker.acknowledged
            obstacle.unlink()
            eventually(lambda payload=payload: payload in broker.acknowledged)
            assert any(path.is_file() for path in obstacle.rglob("*"))


def test_a_job_that_a_stop_saved_before_its_first_tick_is_shown_by_the_next_start(broker, results):
    now = time.time()
    publish(broker.host, TOPIC, batch("a", (now - 9, Event.JOB_START), (now - 5, Event.JOB_END)))
    with run(broker.host, results.location, "--grace-seconds", 3_600) as process:
        eventually(results.health)
        process.terminate()
        assert process.wait(120) == 0
    assert (results.job("a"), bool(results.ledger("a"))) == (None, True)
    with run(broker.host, results.location):
        assert eventually(lambda: results.job("a")).state == "finished"


def test_a_pubsub_that_hangs_holds_the_figures_back_and_does_not_age_them(broker, results):
    with Relay(broker.host) as network, run(network.host, results.location):
        publish(broker.host, TOPIC, *(data for _, data in training("a", time.time() - 60, 60)))
        eventually(lambda: results.job("a"))
        network.mode = "hung"
        hung = time.time()
        time.sleep(30)
        # Time would pass without the job's events, and it would look down.
        assert results.job("a").as_of < hung
        network.mode = "up"
        eventually(lambda: results.job("a").as_of > hung + 30)


def test_two_pipelines_with_a_bucket_each_both_say_so(broker, tmp_path):
    def status(name):
        return goodstream("status", "--bucket", tmp_path / name).stdout

    with ExitStack() as stack:
        for name in "first", "second":
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            stack.enter_context(run(broker.host, tmp_path / name, stderr=log))
        words = "Two pipelines are reading the subscription goodstream."
        for name in "first", "second":
            eventually(lambda name=name: words in (tmp_path / f"{name}.log").read_text())
            eventually(lambda name=name: words in " ".join(status(name).split()))
            assert json.loads((tmp_path / name / layout.HEALTH).read_bytes())["rejects"] == 0


def test_a_stop_leaves_nothing_that_it_saved_in_the_subscription(broker, results):
    parts = [data for _, data in training("a", time.time() - 3_000, 3_000)]
    with run(broker.host, results.location) as process:
        for part, step in (parts[:50], 1_400), (parts[50:], 2_900):
            publish(broker.host, TOPIC, *part)
            eventually(lambda step=step: step_of(results.job("a")) > step)
        process.terminate()
        assert process.wait(120) == 0
    assert set(parts) <= broker.acknowledged
