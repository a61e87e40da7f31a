"""The roles that docs/deploy.md gives to each user of the bucket are enough."""

import re
import time
from pathlib import Path

import pytest

from goodstream.alerting.watcher import Watcher
from goodstream.alerting.webhook import Webhook
from support.bucket import store_job
from support.commands import goodstream
from support.services.cloud_storage import BUCKET, cloud_storage
from support.simulated.simulator import SimulatedJob

LOCATION = f"gs://{BUCKET}/goodstream"


def may_write(who):
    """Whoever has no row of their own is a reader."""
    table = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    rows = dict(re.findall(r"^\| (.+?) \| (.+) \|$", table, re.MULTILINE))
    roles = next((roles for name, roles in rows.items() if who in name), rows["Readers"])
    assert "`storage.object" in roles
    return "`storage.objectUser`" in roles


@pytest.fixture
def storage(monkeypatch):
    with cloud_storage() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        store_job(LOCATION, SimulatedJob(start=time.time() - 1_200).start().train(20).crash(900))
        yield server


def test_rebuild(storage):
    storage.fault = lambda name: None if may_write("`rebuild`") else 403
    done = goodstream("rebuild", "job", "--bucket", LOCATION)
    assert done.returncode == 0, done.stderr


def test_watch(storage, webhook):
    storage.fault = lambda name: None if may_write("`watch`") else 403
    warnings = []
    Watcher(LOCATION, Webhook(webhook.url), 0, warnings.append, time.time()).poll(time.time())
    assert warnings == []
    assert any("/watchers/" in name for name in storage.objects)
