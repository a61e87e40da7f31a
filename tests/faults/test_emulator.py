"""The whole path, from a JAX trainer to the sinks, over Google's own Pub/Sub emulator."""

import base64
import json
import subprocess
import sys
from types import SimpleNamespace

from google.cloud import pubsub_v1

from goodstream.local.broker import SUBSCRIPTION, TOPIC
from goodstream.pipeline.second_pipeline import is_announcement
from goodstream.protos import events_pb2
from support.examples import PACKAGE, TINY, arguments
from support.services.deployment import deployment
from support.services.local_mode import eventually
from support.services.pubsub_emulator import pubsub_emulator

# A second subscription, which tells the test what was published.
TAP = f"{SUBSCRIPTION}-tap"


def pretrain(**settings):
    recording = {
        "run_name": "job",
        "enable_goodput_recording": True,
        "enable_checkpoint_cloud_logger": True,
        "monitor_goodput": True,
        "goodput_destination": TOPIC,
        "goodput_upload_interval_seconds": 1,
        "goodput_flush_timeout_seconds": 60,
        "checkpoint_period": 20,
    }
    command = [sys.executable, "-m", f"{PACKAGE}.pretrain", *arguments(TINY | recording | settings)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def tapped_until_the_end(subscriber):
    """As the lines of an event file."""
    lines, kinds = [], set()
    while events_pb2.EventBatch.Event.JOB_END not in kinds:
        response = subscriber.pull(subscription=TAP, max_messages=1_000, timeout=60)
        assert response.received_messages
        for each in response.received_messages:
            if is_announcement(each.message.data):
                continue
            kinds.update(x.kind for x in events_pb2.EventBatch.FromString(each.message.data).events)
            lines.append({"event_batch": base64.b64encode(each.message.data).decode()})
    return lines


def test_a_trainer_that_is_killed_and_resumed_reaches_both_sinks(tmp_path, monkeypatch):
    with pubsub_emulator() as host:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", host)
        subscriber = pubsub_v1.SubscriberClient()
        pubsub_v1.PublisherClient().create_topic(name=TOPIC)
        for name in SUBSCRIPTION, TAP:
            subscriber.create_subscription(name=name, topic=TOPIC)

        with deployment(tmp_path, host) as running:
            with pretrain(steps=60, checkpoint_dir=tmp_path / "saved", hang_at_step=30) as first:
                hung = any(json.loads(line)["event"] == "hang" for line in first.stdout)
                first.kill()
            assert hung
            with pretrain(steps=60, checkpoint_dir=tmp_path / "saved") as second:
                second.communicate()
            assert second.returncode == 0

            job = SimpleNamespace(name="job", entries=tapped_until_the_end(subscriber))
            eventually(lambda: running.sinks.snapshot("job").get("state") == "finished")
            running.sinks.expect(job)
            whole_run = running.sinks.snapshot("job")["cumulative"]
            assert (whole_run["disruptions"], whole_run["steps_lost"]) == (1, 10)


def test_the_events_keep_to_the_rules_for_a_topic_schema():
    """The emulator cannot judge: it answers UNIMPLEMENTED to any protocol buffer schema.

    https://docs.cloud.google.com/pubsub/docs/schemas
    """
    schema = events_pb2.DESCRIPTOR
    assert [*schema.message_types_by_name, *schema.enum_types_by_name] == ["EventBatch"]
    assert not schema.dependencies
