import time

import pytest
from google.api_core import exceptions
from google.cloud import pubsub_v1

from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.local.service import LocalError


class Clients:
    def __init__(self, broker, monkeypatch):
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", broker.host)
        self.publisher = pubsub_v1.PublisherClient()
        self.subscriber = pubsub_v1.SubscriberClient()

    def publish(self, *payloads, topic=TOPIC):
        for payload in payloads:
            self.publisher.publish(topic, payload).result(60)

    def pull(self, limit=100, acknowledge=True):
        received = self.subscriber.pull(subscription=SUBSCRIPTION, max_messages=limit)
        self.last = received.received_messages
        if self.last and acknowledge:
            ack_ids = [item.ack_id for item in self.last]
            self.subscriber.acknowledge(subscription=SUBSCRIPTION, ack_ids=ack_ids)
        return [item.message.data for item in self.last]


def test_messages_arrive_once_in_order_with_their_publish_time(tmp_path, monkeypatch):
    with Broker(tmp_path) as broker:
        clients = Clients(broker, monkeypatch)
        before = time.time()
        clients.publish(b"a", b"b", b"c")
        assert clients.pull(limit=2) == [b"a", b"b"]
        assert before <= clients.last[0].message.publish_time.timestamp() <= time.time()
        assert clients.pull() == [b"c"]
        assert clients.pull() == []


def test_a_message_past_its_deadline_comes_again(tmp_path, monkeypatch):
    with Broker(tmp_path) as broker:
        clients = Clients(broker, monkeypatch)
        clients.publish(b"a")
        assert clients.pull(acknowledge=False) == [b"a"]
        clients.subscriber.modify_ack_deadline(
            subscription=SUBSCRIPTION, ack_ids=[clients.last[0].ack_id], ack_deadline_seconds=0
        )
        assert clients.pull() == [b"a"]


def test_a_restart_delivers_what_was_not_acknowledged(tmp_path, monkeypatch):
    with Broker(tmp_path) as broker:
        clients = Clients(broker, monkeypatch)
        clients.publish(b"a", b"b")
        assert clients.pull(limit=1) == [b"a"]
        assert clients.pull(acknowledge=False) == [b"b"]
    with Broker(tmp_path) as broker:
        assert Clients(broker, monkeypatch).pull() == [b"b"]


def test_another_topic_is_not_found_and_the_right_one_is_named(tmp_path, monkeypatch):
    with Broker(tmp_path) as broker, pytest.raises(exceptions.NotFound, match=TOPIC):
        Clients(broker, monkeypatch).publish(b"a", topic="projects/goodstream-local/topics/typo")


def test_a_folder_or_port_in_use_is_explained(tmp_path):
    with Broker(tmp_path / "a") as broker:
        with pytest.raises(LocalError, match=r"folder .* is in use"):
            Broker(tmp_path / "a")
        port = int(broker.host.rpartition(":")[2])
        with pytest.raises(LocalError, match=f"port {port}, for Pub/Sub, is in use"):
            Broker(tmp_path / "b", port)
