"""A flag of `up` or `run` that is left out keeps the value that it had."""

import json
import subprocess
import time

import pytest

from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.storage import layout
from support.commands import GOODSTREAM, goodstream
from support.services.local_mode import ANY_PORTS, FAST, eventually, publish, started, up
from support.services.webhook import chat
from support.streaming import training

pytestmark = pytest.mark.slow

DAY = 86_400
MONTH = str(30 * DAY)


def dated(folder, pattern, age_days):
    path = folder / "bucket" / pattern.format(layout.day_of(time.time() - age_days * DAY))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def events(folder, age_days):
    return dated(folder, "events/a/{}/000000-0.gz", age_days)


def totals(folder, age_days):
    return dated(folder, "totals/day={}/a.jsonl", age_days)


def stored(folder, name):
    path = folder / "bucket" / name
    return json.loads(path.read_bytes()) if path.exists() else {}


def refusal(folder, *flags):
    done = goodstream("up", "--dir", folder, *ANY_PORTS, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def as_an_earlier_release_left_it(folder):
    (folder / "bucket/settings.json").unlink(missing_ok=True)


def test_history_is_kept_as_long_as_before_and_shortened_only_with_consent(tmp_path):
    with up(tmp_path, "--archive-days", "400", "--totals-days", "1000") as running:
        assert running.stop() == 0
    kept = events(tmp_path, 300), totals(tmp_path, 900)
    too_old = events(tmp_path, 500), totals(tmp_path, 1_100)
    with up(tmp_path):
        eventually(lambda: not any(path.exists() for path in too_old))
    assert [path.exists() for path in kept] == [True, True]

    said = refusal(tmp_path, "--archive-days", "30")
    assert "which are now kept for 400 days" in said
    assert f"1 such day, from {kept[0].parent.name} on" in said
    assert "hourly totals from before" in refusal(tmp_path, "--totals-days", "30")
    assert [path.exists() for path in kept] == [True, True]
    with up(tmp_path, "--archive-days", "30", "--delete-older"):
        eventually(lambda: not kept[0].exists())
    assert kept[1].exists()


def test_a_folder_of_an_earlier_release_loses_no_history(tmp_path):
    with up(tmp_path, "--archive-days", "400", "--totals-days", "0") as running:
        assert running.stop() == 0
    as_an_earlier_release_left_it(tmp_path)
    kept = events(tmp_path, 399), totals(tmp_path, 900)
    expired = dated(tmp_path, "rejects/{}/000000-0.json", 100)
    with up(tmp_path):
        eventually(lambda: not (expired.exists() and kept[0].exists()))
    assert [path.exists() for path in kept] == [True, True]

    as_an_earlier_release_left_it(tmp_path)
    assert "--delete-older" in refusal(tmp_path, "--archive-days", "90")
    # The flag that it has always been given needs no consent.
    with up(tmp_path, "--archive-days", "400") as running:
        assert running.stop() == 0


@pytest.mark.parametrize("command", ["up", "run"])
def test_rejects_and_replaced_objects_expire(tmp_path, command):
    patterns = "rejects/{}/000000-0.json", "replaced/{}-000000.000/ledgers/a.pb"
    old, recent = ([dated(tmp_path, each, age) for each in patterns] for age in (92, 88))
    with Broker(tmp_path / "other") as broker:
        flags = {
            "up": ["--dir", tmp_path, *ANY_PORTS],
            "run": ["--subscription", SUBSCRIPTION, "--bucket", tmp_path / "bucket"],
        }
        with started(command, *flags[command], env={"PUBSUB_EMULATOR_HOST": broker.host}):
            eventually(lambda: not any(path.exists() for path in old))
    assert [path.exists() for path in recent] == [True, True]


@pytest.mark.parametrize("is_upgrade", [False, True], ids=["stored", "from an earlier release"])
def test_run_keeps_its_windows_and_its_pace(tmp_path, is_upgrade):
    flags = ["--subscription", SUBSCRIPTION, "--bucket", tmp_path / "bucket"]
    with Broker(tmp_path) as broker:
        env = {"PUBSUB_EMULATOR_HOST": broker.host}

        def first_snapshot(job, *more):
            with started("run", *flags, *more, env=env) as process:
                start = time.time() - 200
                publish(broker.host, TOPIC, *(data for _, data in training(job, start, 60)))
                snapshot = eventually(lambda: stored(tmp_path, layout.job_snapshot(job)))
                process.terminate()
                assert process.wait(120) == 0
            return snapshot

        first_snapshot("a", "--windows", "1h,30d", *FAST)
        if is_upgrade:
            as_an_earlier_release_left_it(tmp_path)
        assert set(first_snapshot("b")["windows"]) == {"3600", MONTH}
        assert stored(tmp_path, layout.HEALTH)["grace_seconds"] == 1

        refused = goodstream("run", *flags, "--windows", "1h", env=env)
        assert (refused.returncode, "now kept for 30d" in refused.stderr) == (2, True)
        assert set(first_snapshot("c", "--windows", "1h", "--delete-older")["windows"]) == {"3600"}


def test_a_webhook_is_not_dropped_unasked_and_keeps_its_level(tmp_path):
    with chat() as room:
        with up(tmp_path, "--webhook", room.url, "--min-goodput", "70") as running:
            assert running.stop() == 0
        command = [*GOODSTREAM, "up", "--dir", tmp_path, *ANY_PORTS]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            exports = process.stdout.readline()
            process.kill()
            assert (exports, b"--no-webhook" in process.stderr.read()) == (b"", True)
        with up(tmp_path, "--webhook", room.url) as running:
            assert running.stop() == 0
    assert stored(tmp_path, "settings.json")["min_goodput"] == 70
    assert room.url not in (tmp_path / "bucket/settings.json").read_text()
    for flags in ["--no-webhook"], []:
        with up(tmp_path, *flags) as running:
            assert running.stop() == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"version": 1, "archive_days": -1}', "archive_days"), ('{"version": 9}', "version 9")],
)
def test_settings_that_cannot_be_used_do_not_give_way_to_defaults(tmp_path, content, cause):
    old = events(tmp_path, 300)
    (tmp_path / "bucket/settings.json").write_text(content)
    assert cause in refusal(tmp_path)
    assert old.exists()
