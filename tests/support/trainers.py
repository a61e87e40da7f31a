"""A topic that can misbehave, and ways to run trainers and read what they published."""

import base64
import contextlib
import json
import os
import subprocess
import sys
import textwrap
import threading
import time

import grpc
from google.pubsub_v1 import types

from goodstream.local.service import Service
from goodstream.protos.events_pb2 import EventBatch

Event = EventBatch.Event
TOPIC = "projects/test/topics/events"
STEPS_THEN_WAITS = """
    with goodput_job(config) as recorder:
        recorder.record_step_start_time(0)
        print("ready")
        while True:
            time.sleep(0.01)
"""
_PRELUDE = """
import os, signal, sys, time
from goodstream.trainers import *
config = GoodputConfig()
"""


class FlakyTopic(Service):
    """`mode` is "up", "slow", "mute", or a gRPC status code to answer with."""

    def __init__(self, mode="up", port=0):
        self.mode = mode
        self.batches = []
        self.refused = []
        methods = {"Publish": (types.PublishRequest.pb(), self._publish)}
        super().__init__("topic", port, {"google.pubsub.v1.Publisher": methods})

    def _publish(self, request, context):
        batches = [EventBatch.FromString(message.data) for message in request.messages]
        mode = self.mode
        if request.topic != TOPIC:
            context.abort(grpc.StatusCode.NOT_FOUND, "Topic not found")
        if isinstance(mode, grpc.StatusCode):
            self.refused += batches
            context.abort(mode, "refused by the test")
        if mode == "slow":
            time.sleep(0.2)
        while self.mode == "mute":
            if not context.is_active():
                context.abort(grpc.StatusCode.CANCELLED, "the caller left")
            time.sleep(0.01)
        self.batches += batches
        return types.PublishResponse.pb()(message_ids=["1"] * len(batches))

    def events(self):
        return [event for batch in self.batches for event in batch.events]


def read_batches(path):
    """The whole lines only, since a sender may be writing."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [EventBatch.FromString(base64.b64decode(json.loads(x)["event_batch"])) for x in lines]


def read_events(path):
    return [event for batch in read_batches(path) for event in batch.events]


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


def without_save_waits(events):
    """Whether a loop has to wait for an asynchronous save depends on the machine.

    Such a wait is a custom event, or the same save again with a later end.
    """
    kept, saved_micros = [], None
    for event in events:
        is_save = event.kind == Event.CHECKPOINT_SAVE
        is_again = is_save and event.time_micros == saved_micros
        if not is_again and event.name != "save_wait":
            kept.append(event)
        saved_micros = event.time_micros if is_save else saved_micros
    return kept


def story(events):
    """The kinds in order, with steps and outcomes, less reasons and what comes by the clock."""
    told = []
    for event in events:
        name = Event.Kind.Name(event.kind)
        if event.kind == Event.STEP_START:
            told.append(event.step)
        elif event.kind == Event.JOB_END:
            told.append(Event.Outcome.Name(event.outcome))
        elif name not in ("HEARTBEAT", "SETTINGS", "FAILURE", "RANK_TIMES"):
            told.append(name)
    return told


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def sender_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("goodstream")}


@contextlib.contextmanager
def trainer(script, destination, *arguments, **env):
    """Runs a script that has goodstream.trainers' names and a `config` with recording on."""
    with subprocess.Popen(
        [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(script), *map(str, arguments)],
        env={
            **os.environ,
            "M_RUN_NAME": "job",
            "M_ENABLE_GOODPUT_RECORDING": "true",
            "M_GOODPUT_DESTINATION": str(destination),
            **env,
        },
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def run_trainer(script, destination, **env):
    """The script's exit status and the words it printed."""
    with trainer(script, destination, **env) as process:
        output = process.stdout.read()
        return process.wait(), output.split()
