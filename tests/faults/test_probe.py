"""`goodstream probe` against local mode, whole and with each hop broken."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import grpc
import pytest
from google.cloud.monitoring_v3 import ListTimeSeriesRequest
from google.pubsub_v1.types import PublishRequest

from goodstream.deploy.probe.job import new_name, publish_start
from goodstream.local.broker import TOPIC, Broker
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.local.points import read_points
from goodstream.local.service import Service
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import EVENTS_VERSION, PROBE_PREFIX
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.bucket import open_bucket
from goodstream.storage.results import Results
from goodstream.storage.snapshots import snapshot_object
from support.commands import GOODSTREAM, goodstream
from support.outcomes import payloads, recent_job
from support.services.deployment import deployment
from support.services.local_mode import eventually, up
from support.services.webhook import chat
from support.streaming import batch

HOPS = ["heartbeat", "topic", "pipeline", "bucket", "monitoring", "clean-up"]


@contextmanager
def probing(env, *flags):
    command = [*GOODSTREAM, "probe", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **env}, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def result(process):
    """The exit status, and by hop its line with the remedy."""
    output, errors = process.communicate(timeout=300)
    assert "Traceback" not in errors
    findings = re.findall(r"^([A-Z]{4} (\S+).*(?:\n +.*)?)", output, re.MULTILINE)
    return process.returncode, {hop: text for text, hop in findings}


def probe(env, *flags):
    with probing(env, *flags) as process:
        return result(process)


def outcomes(lines):
    return " ".join(lines.get(hop, "-").split()[0] for hop in HOPS)


def traces(bucket):
    return [path for path in bucket.rglob("*") if PROBE_PREFIX in path.name]


def refusing(service, method, request_type, code, message="Refused by the test"):
    def refuse(_, context):
        context.abort(code, message)

    return Service(method, 0, {service: {method: (request_type.pb(), refuse)}})


def refusing_monitoring(*answer):
    service = "google.monitoring.v3.MetricService"
    return refusing(service, "ListTimeSeries", ListTimeSeriesRequest, *answer)


def test_a_sound_deployment_passes_and_keeps_no_trace_but_points(tmp_path):
    with chat() as room, up(tmp_path, "--metrics", "essential", "--webhook", room.url) as local:
        status, lines = probe(local.env)
        assert (status, outcomes(lines)) == (0, "PASS PASS PASS PASS PASS PASS")
        assert re.search(r"lag [\d.]+.* on an idle subscription", lines["heartbeat"])
        assert "points in Monitoring cannot be deleted" in lines["clean-up"]

        # By the time that a later job's failure is posted, a tick or a post for the probe is due.
        now, event = time.time(), EventBatch.Event
        failed = EventBatch.FromString(batch("real", (now - 9, event.JOB_START)))
        failed.events.add(kind=event.JOB_END, outcome=event.FAILED, time_micros=int(now * 1e6))
        local.publish(failed.SerializeToString())
        assert PROBE_PREFIX not in "".join(eventually(lambda: room.texts))

        (job,) = re.findall(rf"{PROBE_PREFIX}\S+", lines["clean-up"])
        points = partial(read_points, local.env["GOODSTREAM_MONITORING_HOST"], job=job)
        eventually(lambda: points("job/state", state="finished")[-1].value)
        # It is not one of the essential series.
        assert points("job/data_warnings") == []
        assert local.stop() == 0
    assert traces(tmp_path / "bucket") == []
    usage = goodstream("usage", "--bucket", tmp_path / "bucket", "--by", "job", "--json").stdout
    assert [json.loads(line)["group"] for line in usage.splitlines()] == ["real"]


def test_each_broken_hop_is_named_with_its_remedy_and_no_job_stays_down(tmp_path):
    """They run at once, since some must wait out the timeout."""
    (tmp_path / "other").mkdir()
    with ExitStack() as stack:
        enter = stack.enter_context
        local = enter(up(tmp_path / "up"))
        unread_topic = enter(Broker(tmp_path / "other"))
        unknown = grpc.StatusCode.NOT_FOUND, "Cannot find metric(s) that match type"
        unwritten = enter(refusing_monitoring(*unknown))
        denied = enter(refusing_monitoring(grpc.StatusCode.PERMISSION_DENIED))
        bucket, monitoring = "GOODSTREAM_BUCKET", "GOODSTREAM_MONITORING_HOST"
        cases = [
            ("PUBSUB_EMULATOR_HOST", unread_topic.host, "FAIL SKIP SKIP LEFT", "--subscription"),
            (bucket, tmp_path / "other", "PASS FAIL PASS LEFT", "roles/storage.objectUser"),
            (bucket, tmp_path / "missing", "PASS FAIL PASS LEFT", "roles/storage.objectViewer"),
            (monitoring, unwritten.host, "PASS PASS FAIL PASS", "roles/monitoring.metricWriter"),
            (monitoring, denied.host, "PASS PASS FAIL PASS", "roles/monitoring.viewer"),
            (monitoring, "", "PASS PASS FAIL PASS", f"Export {monitoring}"),
        ]
        processes = [
            enter(probing({**local.env, name: str(value)}, "--timeout", 70))
            for name, value, *_ in cases
        ]
        for process, (*_, expected, remedy) in zip(processes, cases, strict=True):
            status, lines = result(process)
            assert (status, outcomes(lines)) == (1, f"PASS PASS {expected}"), lines
            (failure,) = [line for line in lines.values() if line.startswith("FAIL")]
            assert remedy in failure

        # The two that were given a wrong bucket could not remove their jobs.
        results = Results(local.env[bucket])
        eventually(lambda: [job.state for job in results.jobs()] == ["finished"] * 2)
        assert probe(local.env, "--clean")[0] == 0
    assert traces(tmp_path / "up/bucket") == []


def test_ctrl_c_cleans_up_and_what_a_kill_leaves_counts_nowhere_until_it_is_cleaned(tmp_path):
    with up(tmp_path) as local:
        results = Results(local.env["GOODSTREAM_BUCKET"])
        for number in signal.SIGINT, signal.SIGKILL:
            # Monitoring never shows the job, so the probe is still waiting when the signal comes.
            with MonitoringEndpoint(tmp_path / number.name) as empty:
                env = {**local.env, "GOODSTREAM_MONITORING_HOST": empty.host}
                with probing(env) as process:
                    eventually(results.jobs)
                    process.send_signal(number)
                    status, lines = result(process)
            if number == signal.SIGINT:
                assert (status, outcomes(lines)) == (130, "PASS PASS - - - PASS")
                assert traces(tmp_path / "bucket") == []

        eventually(lambda: results.jobs()[0].state == "down")
        assert open_bucket(results.location).list("totals/") == []
        status, lines = probe(local.env, "--clean")
        assert (status, outcomes(lines)) == (0, "- - - - - PASS")
        assert local.stop() == 0
    assert traces(tmp_path / "bucket") == []


def test_a_job_that_was_cleaned_up_stays_gone_after_a_seek_and_a_restart(tmp_path):
    job, start = new_name(), EventBatch(version=EVENTS_VERSION)
    publish_start(SimpleNamespace(send=lambda each, _: start.MergeFrom(each)), job, 1)
    sent = start.SerializeToString()
    results = Results(str(tmp_path / "bucket"))

    def read_again(local, name):
        """By the time that another job has finished, the probe's would have had its tick."""
        now, event = time.time(), EventBatch.Event
        local.publish(sent, batch(name, (now - 9, event.JOB_START), (now + 3, event.JOB_END)))
        eventually(lambda: (other := results.job(name)) and other.state == "finished")
        assert traces(tmp_path / "bucket") == []

    with up(tmp_path) as local:
        local.publish(sent)
        eventually(lambda: results.job(job))
        assert probe(local.env, "--clean")[0] == 0
        read_again(local, "after a seek")
        local.stop(signal.SIGKILL)
    with up(tmp_path) as local:
        read_again(local, "after a restart")
        assert local.stop() == 0
    assert traces(tmp_path / "bucket") == []


def test_in_cloud_storage_a_refused_delete_fails_no_hop_and_is_made_up_later(tmp_path):
    with deployment(tmp_path) as deployed:
        env = {
            **deployed.env,
            "GOODSTREAM_DESTINATION": TOPIC,
            "GOODSTREAM_MONITORING_HOST": deployed.sinks.monitoring_host,
        }
        other = recent_job("other")
        deployed.publish(*payloads(other))
        deployed.storage.refuses_deletes = True
        status, lines = probe(env)
        assert (status, outcomes(lines)) == (0, "PASS PASS PASS PASS PASS LEFT")
        assert "roles/storage.objectUser" in lines["clean-up"]
        assert probe(env, "--clean")[0] == 1
        deployed.storage.refuses_deletes = False
        assert probe(env, "--clean")[0] == 0
        deployed.sinks.expect(other)
    assert [name for name in deployed.storage.objects if PROBE_PREFIX in name] == []


@pytest.fixture
def no_pipeline(tmp_path):
    """The variables of services that no pipeline is using."""
    with Broker(tmp_path) as broker, MonitoringEndpoint(tmp_path) as monitoring:
        yield {
            "PUBSUB_EMULATOR_HOST": broker.host,
            "M_GOODPUT_DESTINATION": TOPIC,
            "GOODSTREAM_BUCKET": str(tmp_path),
            "GOODSTREAM_MONITORING_HOST": monitoring.host,
        }


def store(folder, snapshot):
    stored = snapshot_object(snapshot)
    open_bucket(folder).write(stored.name, stored.data)


def beat(folder, lag_seconds):
    store(folder, Health(version=1, as_of=time.time() - lag_seconds, lag_seconds=lag_seconds))


def test_a_heartbeat_from_before_the_probe_is_no_sign_of_a_pipeline(tmp_path, no_pipeline):
    beat(tmp_path, 0)
    status, lines = probe(no_pipeline, "--timeout", 1)
    assert (status, outcomes(lines)) == (1, "FAIL PASS SKIP SKIP SKIP LEFT")
    assert "none came in 1s" in lines["heartbeat"]
    assert "roles/dataflow.worker" in lines["heartbeat"]


def test_a_heartbeat_too_far_behind_for_the_alerts_fails(tmp_path, no_pipeline):
    store(tmp_path, JobSnapshot(version=1, job="a", state="training", as_of=time.time()))
    stop = threading.Event()

    def keep_beating():
        while not stop.wait(0.2):
            beat(tmp_path, 400)

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        status, lines = probe(no_pipeline)
    finally:
        stop.set()
    assert (status, outcomes(lines)) == (1, "FAIL PASS SKIP SKIP SKIP LEFT")
    assert "lag 6m 40s on a subscription that is not idle (running jobs: 1)" in lines["heartbeat"]


@pytest.mark.parametrize(
    ("code", "remedy", "clean_up"),
    [
        (grpc.StatusCode.PERMISSION_DENIED, "roles/pubsub.publisher", "-"),
        (grpc.StatusCode.NOT_FOUND, "`goodstream provision` creates the topic", "-"),
        (grpc.StatusCode.UNAUTHENTICATED, "gcloud auth application-default login", "-"),
        # The message may have been stored, so the probe tries to end the job.
        (grpc.StatusCode.UNAVAILABLE, "PUBSUB_EMULATOR_HOST must be unset", "FAIL"),
    ],
)
def test_a_topic_that_takes_nothing_is_named(no_pipeline, code, remedy, clean_up):
    with refusing("google.pubsub.v1.Publisher", "Publish", PublishRequest, code) as topic:
        status, lines = probe({**no_pipeline, "PUBSUB_EMULATOR_HOST": topic.host}, "--timeout", 1)
    assert (status, outcomes(lines)) == (1, f"FAIL FAIL SKIP SKIP SKIP {clean_up}")
    assert remedy in lines["topic"]


@pytest.mark.parametrize(
    "flag", ["--destination=events.jsonl", "--timeout=0", "--bucket=s3://x", "--project=a/b"]
)
def test_bad_usage_exits_2_and_names_the_value(no_pipeline, flag):
    done = goodstream("probe", flag, env=no_pipeline)
    assert (done.returncode, done.stdout) == (2, "")
    assert repr(flag.partition("=")[2]) in done.stderr
