"""A watcher between a folder and a webhook. Real ledgers make the snapshots, and time is data."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from goodstream.alerting.alert import Alert
from goodstream.alerting.audience import Audience
from goodstream.alerting.conditions import ALERTS
from goodstream.alerting.watcher import Watcher
from goodstream.alerting.webhook import Webhook
from goodstream.common.formatting import format_time
from goodstream.deploy.cloud_monitoring import alert_policies
from goodstream.deploy.prometheus.rules import rules_yaml
from goodstream.deploy.resources import Target
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError, open_bucket
from goodstream.storage.snapshots import snapshot_object
from support.ledgers import Event, event, replayed, settings, span, steps
from support.services import cloud_storage
from support.services.webhook import SECRET, chat
from support.simulated.ranks import RankedJob, only

T = 1_780_000_000
HOUR = 3_600
V1 = Path(__file__).parents[1] / "formats/v1"


class Scene:
    """Times are seconds after T. Each job ticks once a minute, as of a minute before.

    The pipeline has a heartbeat every 20 s.
    """

    def __init__(self, folder, server):
        self.folder, self.server, self.bucket = folder, server, open_bucket(folder)
        self.now, self.jobs, self.warnings = 0, {}, []
        self.has_pipeline, self.watcher = True, None

    def start(self, min_goodput=0, url=None, **options):
        webhook = Webhook(url or self.server.url)
        self.watcher = Watcher(
            str(self.folder), webhook, min_goodput, self.warnings.append, T + self.now, **options
        )

    def store(self, snapshot):
        stored = snapshot_object(snapshot)
        self.bucket.write(stored.name, stored.data)

    def until(self, end, poll_seconds=5):
        """The messages that came on the way."""
        known = len(self.server.texts)
        while self.now < end:
            self.now += poll_seconds
            if self.has_pipeline:
                self._tick(poll_seconds)
            self.watcher.poll(T + self.now)
        return self.server.texts[known:]

    def _tick(self, poll_seconds):
        if self.now % 20 < poll_seconds:
            self.store(Health(version=1, as_of=T + self.now))
        for index, (name, job) in enumerate(self.jobs.items()):
            if (self.now - 5 * index) % 60 >= poll_seconds:
                continue
            as_of = T + self.now - 60
            if callable(job):
                snapshot = job(as_of)
            else:
                arrived = [each for each in job if each.time_micros <= as_of * 1e6]
                snapshot = replayed(arrived, as_of) if arrived else None
            if snapshot:
                snapshot.job = name
                self.store(snapshot)


@pytest.fixture
def scene(tmp_path):
    with chat() as server:
        scene = Scene(tmp_path, server)
        scene.start()
        yield scene


def attempt(start, end, first_step=0, startup=0):
    """A step every 10 s, on 360 chips."""
    return [
        event(T + start, "JOB_START"),
        settings(T + start, chips=360, heartbeat_micros=30_000_000),
        *(event(T + at, "HEARTBEAT") for at in range(start, end + 1, 30)),
        *steps(T + start + startup, first_step, (end - start - startup) // 10, 10),
    ]


def failure(at, evidence="MemoryError", host="host-3"):
    told = EventBatch.Failure(reason="out_of_memory", evidence=evidence, host=host)
    return [event(T + at, "FAILURE", failure=told), event(T + at, "JOB_END", outcome=Event.FAILED)]


def hourly(percent_at):
    """A job that has trained for days, with its last hour's goodput by the time."""

    def snapshot_at(as_of):
        productive = 36 * percent_at(as_of - T)
        hour = {
            "elapsed_seconds": HOUR,
            "productive_seconds": productive,
            "goodput_percent": productive / 36,
            "badput_seconds": {"DATA_LOADING_SYNC": HOUR - productive},
        }
        return JobSnapshot(
            version=1,
            as_of=as_of,
            last_event_at=as_of,
            state="training",
            cumulative={"elapsed_seconds": 90 * HOUR, "productive_seconds": 80 * HOUR},
            windows={HOUR: hour},
        )

    return snapshot_at


def test_a_teams_chat_hears_of_its_own_jobs_with_their_labels_and_links(scene):
    scene.start(audience=Audience({"team": "vision"}, "http://login:8087/"))
    for name, team in ("a b&c", "vision"), ("other", "speech"):
        labelled = settings(T + 1, chips=8, labels={"team": team}, heartbeat_micros=30_000_000)
        scene.jobs[name] = [*attempt(0, 300), labelled, *failure(300)]
    (text,) = scene.until(600)
    url = "http://login:8087/job?name=a+b%26c"
    assert text.startswith("`a b&c` has failed.")
    assert text.endswith(f"Labels: `team=vision`. {url}")
    assert scene.server.jobs == [
        {"job": "a b&c", "state": "failed", "chips": 8, "labels": {"team": "vision"}, "url": url}
    ]


def test_a_healthy_job_that_finishes_sends_nothing(scene):
    scene.jobs["a"] = [*attempt(0, 300), event(T + 300, "JOB_END", outcome=Event.SUCCEEDED)]
    assert scene.until(600) == []
    assert scene.warnings == []


def test_a_failure_and_the_return_are_told_once_each_across_restarts(scene):
    scene.jobs["a"] = [*attempt(0, 300), *failure(300), *attempt(600, 2_000, 20, startup=20)]
    assert scene.until(480) == [
        f"`a` has failed. It stopped at {format_time(T + 300)} UTC. "
        "Reason: `out of memory on host-3: MemoryError`. Lost so far: 0s (0 chip-hours). "
        "4m 50s of work is not in a checkpoint."
    ]
    scene.start()
    # It was down for 300 s, started for 20 s, and did ten steps again.
    assert scene.until(900) == ["`a` is training again. It lost 7m (42.0 chip-hours)."]
    scene.start()
    assert scene.until(1_100) == []
    assert not any(SECRET.encode() in path.read_bytes() for path in scene.folder.rglob("*.json"))


@pytest.mark.parametrize("killed", [300, 310, 330, 350])
def test_a_silent_death_is_told_within_three_minutes_beside_a_healthy_job(scene, killed):
    scene.jobs = {"a": attempt(0, killed), "b": attempt(0, 1_000)}
    (text,) = scene.until(killed + 180)
    assert text.startswith("`a` is down.")


def test_an_outage_is_priced_at_the_chips_that_the_job_had_then(scene):
    resized = [
        event(T + 600, "JOB_START"),
        settings(T + 600, chips=36),
        *steps(T + 600, 29, 40, 10),
    ]
    scene.jobs["a"] = [*attempt(0, 300), *resized]
    assert scene.until(900)[-1] == "`a` is training again. It lost 5m 10s (31.0 chip-hours)."


def test_a_stall_and_its_end(scene):
    beats = [event(T + at, "HEARTBEAT") for at in range(300, 1_000, 30)]
    scene.jobs["a"] = [*attempt(0, 300), *beats, *steps(T + 600, 30, 40, 10)]
    stalled, back = scene.until(900)
    assert stalled.startswith("`a` has stalled.")
    assert back == "`a` is training again. It lost 5m (30.0 chip-hours)."


def test_a_job_that_was_only_cut_off_lost_nothing(scene):
    scene.jobs["a"] = attempt(0, 300)
    assert len(scene.until(600)) == 1
    scene.jobs["a"] = attempt(0, 900)
    assert scene.until(700) == ["`a` is training again. It lost 0s (0 chip-hours)."]


def test_a_restart_between_two_ticks_is_one_message(scene):
    scene.jobs["a"] = [*attempt(0, 310), *failure(310), *attempt(320, 900, 31)]
    (text,) = scene.until(900)
    assert text.startswith("`a` went down, was restarted and is training again.")
    assert "MemoryError" in text


@pytest.mark.parametrize("saves", [False, True])
def test_a_crash_loop_is_one_incident_whatever_its_ticks_show(scene, saves):
    """Its ticks show all of starting, training and failed."""
    scene.jobs["a"] = job = []
    for turn in range(10):
        job += attempt(70 * turn, 70 * turn + 50, 3 * turn * saves, startup=20)
        job += failure(70 * turn + 50)
    job += attempt(700, 1_200, 30 * saves)
    assert len(scene.until(760)) == 1
    (back,) = scene.until(1_200)
    assert back.startswith("`a` is training again.")


def test_an_incident_may_end_with_the_job_finished(scene):
    end = event(T + 530, "JOB_END", outcome=Event.SUCCEEDED)
    scene.jobs["a"] = [*attempt(0, 300), *failure(300), *attempt(500, 530, 30), end]
    assert scene.until(900)[1:] == ["`a` has finished. It lost 3m 20s (20.0 chip-hours)."]


def test_a_first_start_tells_only_of_jobs_that_are_down_now(scene):
    weeks = 21 * 86_400
    scene.jobs = {
        "long dead": [*attempt(-weeks, 60 - weeks), *failure(60 - weeks)],
        "recovered": [*attempt(-900, -800), *failure(-800), *attempt(-700, 300)],
        "down": [*attempt(-900, -800), *failure(-800)],
    }
    (text,) = scene.until(300)
    assert text.startswith("`down` has failed.")
    assert "\n" not in text


def test_a_snapshot_of_the_first_release_has_no_reason(scene):
    document = json.loads((V1 / "bucket/jobs/job.json").read_bytes())
    document |= {"state": "down", "as_of": T, "last_event_at": T - 90, "started_at": T - 900}
    document |= {"seconds_since_last_step": 90, "recent_disruptions": []}
    scene.bucket.write(layout.job_snapshot("job"), json.dumps(document).encode())
    (text,) = scene.until(30)
    assert text.startswith("`job` is down.")
    assert "Reason: `unknown`. Lost so far: 1m 30s" in text


@pytest.mark.parametrize("says_why", [True, False])
def test_jobs_that_fall_together_make_one_digest(scene, says_why):
    for n in range(12):
        end = 100 if says_why else 100 + 10 * (n % 3)
        scene.jobs[f"job-{n}"] = attempt(0, end) + (failure(end) if says_why else [])
    scene.jobs["healthy"] = attempt(0, 500)
    (text,) = scene.until(450)
    assert text.startswith("goodstream has 12 updates, and 12 jobs stopped:\n")
    assert all(f"`job-{n}`" in text for n in range(12))


def test_a_digest_of_hundreds_is_bounded(scene):
    snapshot = replayed([*attempt(-90, -30), *failure(-30, "\0" * 200)], T)
    for n in range(300):
        snapshot.job = f"{n:03}" + "x" * 190
        scene.store(snapshot)
    (text,) = scene.until(15)
    assert len(text) < 4_000
    assert f"And {300 - text.count('has failed')} more." in text


def test_names_and_evidence_stay_text(scene):
    hostile = "`<!channel> <users/all>\n@here [a](https://a.example) www.a.example"
    scene.jobs[hostile] = [*attempt(0, 60), *failure(60, hostile, hostile)]
    (text,) = scene.until(200)
    assert not any(each in text for each in ("<", ">", "@", "\n", "://", "www."))
    outside, inside = "".join(text.split("`")[::2]), "".join(text.split("`")[1::2])
    assert (outside.count("channel"), inside.count("channel")) == (0, 3)


def test_goodput_that_hovers_is_told_again_only_after_a_good_hour(scene):
    scene.start(min_goodput=80)
    scene.jobs["a"] = hourly(lambda at: 85 if at // 600 % 2 or 2 * HOUR < at < 4 * HOUR else 75)
    assert scene.until(4 * HOUR, poll_seconds=60) == [
        "`a` has goodput under 80%. It was 75.0% over the last hour, which lost 15m. "
        "The largest cause is `Waiting for data`, with 15m."
    ]
    assert len(scene.until(5 * HOUR, poll_seconds=60)) == 1


@pytest.mark.slow
def test_the_hours_of_start_up_and_of_a_told_outage_are_not_low(scene):
    scene.start(min_goodput=80)
    job = [*attempt(0, 6_000, startup=1_500), *failure(6_000), *attempt(7_800, 16_000, 450)]
    scene.jobs["a"] = job
    failed, back = scene.until(13_000, poll_seconds=120)
    assert ("has failed" in failed, "training again" in back) == (True, True)
    scene.jobs["a"] = [
        *(each for each in job if each.kind != Event.STEP_START or each.step < 1_000),
        *span("CUSTOM", T + 13_300, T + 16_000, name="eval"),
    ]
    (low,) = scene.until(15_000, poll_seconds=120)
    assert low.startswith("`a` has goodput under 80%.")


def test_a_silent_pipeline_and_its_return(scene):
    scene.jobs["a"] = attempt(0, 2_000)
    scene.until(200)
    scene.has_pipeline = False
    assert scene.until(500) == []
    (text,) = scene.until(600)
    assert "silent" in text
    assert "last heartbeat 5m 10s ago" in text
    scene.start()
    assert scene.until(900) == []
    scene.has_pipeline = True
    assert scene.until(1_000) == ["goodstream is back, and jobs are watched again."]


@pytest.mark.parametrize(("with_pipeline", "count"), [(False, 1), (True, 0)])
def test_what_a_stopped_pipeline_left_says_nothing_of_jobs(scene, with_pipeline, count):
    scene.store(Health(version=1, as_of=T - HOUR, stopped=True))
    scene.store(
        JobSnapshot(version=1, job="a", state="down", as_of=T - HOUR, last_event_at=T - HOUR)
    )
    scene.has_pipeline = False
    scene.start(with_pipeline=with_pipeline)
    silent = "goodstream has gone silent, so no job is watched. Pipeline: stopped 1h ago."
    assert [text[: len(silent)] for text in scene.until(25)] == [silent] * count


def test_an_unreadable_bucket_is_told_after_five_minutes(scene):
    scene.until(10)
    scene.has_pipeline = False
    shutil.rmtree(scene.folder)
    scene.folder.touch()
    assert scene.until(300) == []
    assert scene.warnings == [f"there is no folder {scene.folder}"]
    (text,) = scene.until(400)
    assert "Its bucket cannot be read" in text


def test_a_damaged_snapshot_neither_hides_others_nor_repeats_its_incident(scene):
    scene.jobs["a"] = [*attempt(0, 60), *failure(60)]
    scene.bucket.write(layout.job_snapshot("b"), b"{")
    assert len(scene.until(200)) == 1
    scene.bucket.write(layout.job_snapshot("a"), b"{")
    assert scene.until(400) == []
    assert [each.split()[2] for each in scene.warnings] == ["jobs/b.json", "jobs/a.json"]


def test_a_failing_webhook_is_retried_until_it_takes_the_message(scene):
    scene.jobs["a"] = [*attempt(0, 60), *failure(60)]
    scene.server.refusals += [(429, {"Retry-After": "100"}), (503, {}), (503, {}), (404, {})]
    assert scene.until(220) == []
    assert len(scene.server.requests) == 1
    assert len(scene.until(400)) == 1
    assert (len(scene.server.requests), len(scene.warnings)) == (5, 3)


def test_each_webhook_has_its_own_memory(scene):
    scene.jobs["a"] = [*attempt(0, 60), *failure(60)]
    assert len(scene.until(200)) == 1
    scene.start(url=scene.server.url + "2")
    assert len(scene.until(300)) == 1
    scene.start()
    assert scene.until(400) == []


def remember(scene, data):
    scene.bucket.write(layout.watcher(Webhook(scene.server.url).fingerprint), data)
    scene.start(min_goodput=80)


def test_the_memory_of_version_1(scene):
    """It has told of a silent pipeline, of `a` failing at 60 s, and of low goodput in `b`."""
    remember(scene, (V1 / "watcher.json").read_bytes())
    scene.now = 300
    scene.jobs = {"b": hourly(lambda _: 50), "a": [*attempt(0, 60), *failure(60)]}
    for name in scene.jobs:
        scene.store(JobSnapshot(version=1, job=name, state="starting"))
    assert scene.until(500) == ["goodstream is back, and jobs are watched again."]
    scene.jobs["a"] += attempt(500, 900, 6)
    assert scene.until(700) == ["`a` is training again. It lost 7m 20s (44.0 chip-hours)."]


@pytest.mark.parametrize("data", [b"{", b"[]", b'{"version": 1, "since": "noon"}'])
def test_a_damaged_memory_is_replaced(scene, data):
    remember(scene, data)
    scene.until(5)
    scene.start()
    (warning,) = scene.warnings
    assert "is damaged" in warning


def test_a_newer_memory_is_left_alone(scene):
    with pytest.raises(BucketError, match="version 99"):
        remember(scene, b'{"version": 99}')


@pytest.mark.slow
def test_cloud_storage_is_read_about_twice_a_tick_and_messages_are_no_later(scene, monkeypatch):
    class Counted(dict):
        reads = 0

        def __contains__(self, name):
            Counted.reads += name == "jobs/a.json"
            return super().__contains__(name)

    with cloud_storage.cloud_storage() as server:
        server.objects = Counted()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        scene.folder = f"gs://{cloud_storage.BUCKET}"
        scene.bucket = open_bucket(scene.folder)
        scene.jobs["a"] = [*attempt(0, 420), *failure(420)]
        scene.start()
        assert scene.until(180) == []
        Counted.reads = 0
        assert len(scene.until(485)) == 1
        assert Counted.reads == 2 * 5


def test_a_frozen_snapshot_is_told_once_across_restarts_and_again_when_it_moves(scene):
    scene.jobs["a"] = running = hourly(lambda _: 100)
    assert scene.until(120) == []
    del scene.jobs["a"]
    (told,) = scene.until(600)
    assert told.startswith("`a` has stale figures, so it is not watched.")
    scene.start()
    assert scene.until(1_200) == []
    scene.jobs["a"] = running
    assert scene.until(1_500) == ["`a` has fresh figures again. Its state is `training`."]


def test_jobs_that_have_yet_to_tick_after_an_outage_are_not_told_as_frozen(scene):
    scene.jobs["a"] = hourly(lambda _: 100)
    scene.until(120)
    scene.has_pipeline = False
    scene.until(365)
    scene.has_pipeline = True
    assert scene.until(900) == []


def test_two_pipelines_are_told(scene):
    scene.has_pipeline = False
    scene.store(Health(version=1, as_of=T, has_rival=True))
    (told,) = scene.until(60)
    assert told.startswith("goodstream is running twice, so no job is watched.")
    assert "Two pipelines are writing to this bucket." in told


def test_one_new_row_is_an_alert_in_the_chat_the_rules_and_the_policies(scene, monkeypatch):
    row = Alert(
        key="work-at-risk",
        title="work at risk",
        severity="WARNING",
        group="job",
        advice="Save more often.",
        test=lambda seen: seen.job.unsaved_seconds > 100,
        query=lambda dialect, _: f"{dialect.newest('job/unsaved_seconds')} > 100",
        wait_minutes=2,
    )
    monkeypatch.setitem(ALERTS, row.key, row)

    rule = yaml.safe_load(rules_yaml())["groups"][0]["rules"][-1]
    assert (rule["alert"], rule["for"]) == ("GoodstreamWorkAtRisk", "2m")
    assert "goodstream_job_unsaved_seconds{job_name!~" in rule["expr"]
    assert rule["annotations"] == {
        "summary": "goodstream: work at risk: {{ $labels.job_name }}",
        "description": "Save more often.",
    }

    policy = alert_policies(Target("my-proj", "events", "my-bucket", "us-central1", 80, 31))[-1]
    condition = policy.conditions[0].condition_prometheus_query_language
    assert (policy.display_name, condition.duration.seconds) == ("goodstream: work at risk", 120)
    assert "custom_googleapis_com:goodstream_job_unsaved_seconds{" in condition.query

    def snapshot_at(as_of):
        """At risk for a minute, which is too short, and later for ten."""
        snapshot = hourly(lambda _: 100)(as_of)
        snapshot.unsaved_seconds = 200 * (as_of - T == 60 or 300 <= as_of - T < 900)
        return snapshot

    scene.jobs["a"] = snapshot_at
    assert scene.until(470, poll_seconds=10) == []
    assert scene.until(520, poll_seconds=10) == ["`a`: work at risk. Save more often."]
    scene.start()
    assert scene.until(1_000, poll_seconds=10) == ["`a`: work at risk is resolved."]


def test_a_new_row_for_the_pipeline_waits_while_that_is_silent(scene, monkeypatch):
    row = replace(ALERTS["rejects"], test=lambda seen: seen.health.rejects > 0)
    monkeypatch.setitem(ALERTS, row.key, row)
    scene.has_pipeline = False
    scene.store(Health(version=1, as_of=T - HOUR, rejects=1))
    (silent,) = scene.until(60)
    assert silent.startswith("goodstream has gone silent")
    scene.store(Health(version=1, as_of=T + 60, rejects=1))
    back, rejects = scene.until(120)
    assert back.startswith("goodstream is back")
    assert rejects.startswith("goodstream: rejects. The pipeline could not use some of its input.")


def test_a_slowdown_is_told_once_with_its_start_and_again_when_it_is_over(scene):
    slow = [*steps(T, 0, 120, 10), *steps(T + 1_200, 120, 100, 13), *steps(T + 2_500, 220, 200, 10)]
    scene.jobs["llama"] = [event(T, "JOB_START"), *slow]
    opening, closing = scene.until(4_200, poll_seconds=60)
    assert opening.startswith("`llama` has slowed down. At step 120, steps went from 10 s to 13 s")
    assert closing.startswith("`llama` is up to speed again.")


def test_a_straggler_is_told_with_its_host(scene):
    scene.jobs["llama"] = RankedJob(4, start=T).train(60, only(3, seconds=5), seconds=10).events
    (text,) = scene.until(600, poll_seconds=60)
    assert text.startswith("`llama` is held up by a straggler. On average, `rank 3 on host-1`")


def test_a_loss_that_stays_nan_is_told_even_if_the_job_then_finishes(scene):
    end = event(T + 300, "JOB_END", outcome="SUCCEEDED")
    scene.jobs["llama"] = [*attempt(0, 300), event(T + 290, "LOSS_DIVERGED"), end]
    (text,) = scene.until(1_800, poll_seconds=60)
    assert text.startswith("`llama` has diverged. The loss has been NaN or infinite since")
