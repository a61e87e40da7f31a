"""`goodstream up` as a subprocess."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from google.cloud import pubsub_v1

from support.commands import GOODSTREAM

FAST = ["--tick-seconds", "1", "--grace-seconds", "1"]
ANY_PORTS = ["--pubsub-port", "0", "--monitoring-port", "0"]


@dataclass
class Up:
    process: subprocess.Popen
    env: dict

    def publish(self, *payloads):
        publish(self.env["PUBSUB_EMULATOR_HOST"], self.env["GOODSTREAM_DESTINATION"], *payloads)

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.process.wait(120)


@contextmanager
def up(folder, *flags, stderr=None):
    command = [*GOODSTREAM, "up", "--dir", str(folder), *FAST, *ANY_PORTS, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            env = {}
            while "GOODSTREAM_MONITORING_HOST" not in env:
                line = process.stdout.readline()
                assert line, "goodstream up ended before it was ready"
                keyword, assignment = shlex.split(line)
                assert keyword == "export"
                name, _, env[name] = assignment.partition("=")
            yield Up(process, env)
        finally:
            process.kill()


@contextmanager
def started(*arguments, env, stderr=None):
    """Any command that runs until it is stopped."""
    command = [*GOODSTREAM, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | env, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.kill()


def publisher(host, topic):
    """A function that publishes payloads over one connection, and waits for them."""
    with mock.patch.dict(os.environ, PUBSUB_EMULATOR_HOST=host):
        client = pubsub_v1.PublisherClient()

    def send(*payloads):
        # Pub/Sub takes an empty payload only beside an attribute.
        futures = [client.publish(topic, x, **({} if x else {"empty": "yes"})) for x in payloads]
        for future in futures:
            future.result(60)

    return send


def publish(host, topic, *payloads):
    publisher(host, topic)(*payloads)


def eventually(condition, timeout_seconds=120):
    """The first true result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.1)
    return result
