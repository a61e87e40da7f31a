"""`goodstream run` as a subprocess, with a network to each service that a test can spoil."""

import itertools
import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from goodstream.alerting.watcher import Watcher
from goodstream.alerting.webhook import Webhook
from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from support.commands import GOODSTREAM
from support.outcomes import PACE, Sinks
from support.services.cloud_storage import BUCKET, cloud_storage
from support.services.flaky_monitoring import FlakyMonitoring
from support.services.local_mode import eventually, publisher
from support.services.relay import Relay
from support.services.webhook import chat

_PREFIX = "goodstream/"


@dataclass
class Deployment:
    """`publish` and `sinks` reach the services directly, whatever the pipeline's `networks` do."""

    publish: Any
    sinks: Sinks
    networks: dict
    storage: Any
    monitoring: FlakyMonitoring
    # For other commands that read the bucket.
    env: dict
    # What `watch` has posted.
    texts: list

    def objects(self, prefix):
        names = [name for name in list(self.storage.objects) if name.startswith(_PREFIX + prefix)]
        return [self.storage.objects[name][1] for name in names]


@contextmanager
def deployment(folder, pubsub_host=None):
    """At the end the pipeline must drain cleanly, and have kept to Cloud Storage's rules.

    Each job that was expected in a sink must also be right in `watch`, the archive and the totals.
    """
    with ExitStack() as stack:
        enter = stack.enter_context
        pubsub_host = pubsub_host or enter(Broker(folder)).host
        storage, endpoint = enter(cloud_storage()), enter(MonitoringEndpoint(folder))
        monitoring = enter(FlakyMonitoring(endpoint.host))
        hosts = {"pubsub": pubsub_host, "bucket": storage.url, "monitoring": monitoring.host}
        networks = {name: enter(Relay(host)) for name, host in hosts.items()}
        env = {
            "GOODSTREAM_BUCKET": f"gs://{BUCKET}/{_PREFIX}",
            "PUBSUB_EMULATOR_HOST": networks["pubsub"].host,
            "STORAGE_EMULATOR_HOST": f"http://{networks['bucket'].host}",
            "GOODSTREAM_MONITORING_HOST": networks["monitoring"].host,
        }
        command = [*GOODSTREAM, "run", "--subscription", SUBSCRIPTION, *PACE]
        process = enter(subprocess.Popen(command, env={**os.environ, **env}))
        stack.callback(process.kill)
        draining = threading.Event()

        def read(name):
            assert draining.is_set() or process.poll() is None, "the pipeline has stopped"
            return storage.objects.get(_PREFIX + name, (None, None))[1]

        eventually(lambda: read(layout.HEALTH))
        sinks = Sinks(read, endpoint.host, folder)
        texts = enter(_watching(env["GOODSTREAM_BUCKET"], storage.url))
        yield Deployment(
            publisher(pubsub_host, TOPIC), sinks, networks, storage, monitoring, env, texts
        )
        sinks.expect_told(texts)
        draining.set()
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
        _check_uploads(storage.uploads)
        copy = open_bucket(folder / "copy")
        for name, (_, data) in storage.objects.items():
            if name.startswith((_PREFIX + layout.ARCHIVE, _PREFIX + layout.TOTALS)):
                copy.write(name.removeprefix(_PREFIX), data)
        sinks.expect_history(copy.location)


@contextmanager
def _watching(bucket, storage_url):
    """In a thread, which costs less than a process. Yields the texts that it posts."""
    with chat() as server, mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=storage_url):
        watcher = Watcher(bucket, Webhook(server.url), 0, print, time.time())
        stop = threading.Event()
        thread = threading.Thread(target=watcher.run, args=(stop,))
        thread.start()
        try:
            yield server.texts
            assert thread.is_alive()
        finally:
            stop.set()
            thread.join()


def _check_uploads(uploads):
    by_name = defaultdict(list)
    for name, seconds, metadata in uploads:
        # The archive's objects are only ever added, so they need no stamp. Nor does `watch`.
        if name.startswith((_PREFIX + layout.ARCHIVE, _PREFIX + layout.WATCHERS)):
            continue
        by_name[name].append((seconds, float(metadata["goodstream-stamp"])))
    for name, writes in by_name.items():
        for (earlier, old_stamp), (later, new_stamp) in itertools.pairwise(writes):
            assert later - earlier >= 1, f"{name} was written twice in a second"
            assert new_stamp >= old_stamp, f"{name} went back to older content"
