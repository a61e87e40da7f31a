"""What `run` asks Google Cloud before it submits, against servers on loopback."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import google.auth
import grpc
import pytest
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from google.cloud.pubsub_v1 import SubscriberClient
from google.oauth2.credentials import Credentials
from google.pubsub_v1.types import Subscription
from requests.adapters import HTTPAdapter

from goodstream.deploy.dataflow import preflight
from goodstream.deploy.dataflow.options import DeployError, complete
from goodstream.protos.health_pb2 import Health
from goodstream.storage.bucket import open_bucket
from goodstream.storage.snapshots import snapshot_object
from support.commands import goodstream
from support.services import cloud_storage
from support.services.dataflow import BUCKET, SUBSCRIPTION, DataflowService
from support.services.google_project import google_project

DEPLOYER = "deployer@my-proj.iam.gserviceaccount.com"


@pytest.fixture
def service(tmp_path):
    with DataflowService(tmp_path) as service:
        yield service


def run(service, *flags, env=None):
    names = ["--subscription", SUBSCRIPTION, "--bucket", BUCKET]
    return goodstream("run", *names, *service.flags, *flags, env=env)


def test_a_draining_job_is_replaced_by_an_update_and_a_cancelling_one_is_not(service):
    service.jobs.append({"id": "old", "name": "goodstream", "currentState": "JOB_STATE_CANCELLING"})
    assert "is cancelling: wait" in run(service, "--update").stderr

    service.jobs[0]["currentState"] = "JOB_STATE_DRAINING"
    done = run(service, "--update")
    assert done.returncode == 0, done.stderr
    assert [job.get("replaceJobId") for job in service.jobs] == [None, "old"]


def test_a_subscription_with_a_retry_policy_is_refused(service):
    with google_project() as project:
        policy = {"minimum_backoff": {"seconds": 10}}
        project.stored[SUBSCRIPTION] = Subscription.pb()(name=SUBSCRIPTION, retry_policy=policy)
        done = run(service, env={"PUBSUB_EMULATOR_HOST": project.env["PUBSUB_EMULATOR_HOST"]})
    assert done.returncode == 2
    assert "has a retry policy, which Dataflow does not support" in done.stderr
    assert service.jobs == []


@pytest.fixture
def cloud(service, monkeypatch):
    """A subscription and a bucket. `deploy` takes flags."""
    with google_project() as project, cloud_storage.cloud_storage() as storage:
        project.stored[SUBSCRIPTION] = Subscription.pb()(name=SUBSCRIPTION)
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", project.env["PUBSUB_EMULATOR_HOST"])
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        project.bucket = open_bucket(f"gs://{cloud_storage.BUCKET}")
        project.deploy = lambda *flags: run(service, "--bucket", project.bucket.location, *flags)
        yield project


def test_a_job_that_follows_a_cancelled_one_reads_its_last_messages_again(service, cloud):
    as_of = time.time() - 3_600

    def deploy_after(**fields):
        last = snapshot_object(Health(version=1, as_of=as_of, subscription="events", **fields))
        cloud.bucket.write(last.name, last.data)
        service.jobs.clear()
        return cloud.deploy()

    assert (deploy_after(stopped=True).returncode, cloud.seeks) == (0, [])
    assert deploy_after().returncode == 0
    assert [as_of - 1_800 < seconds < as_of - 720 for seconds in cloud.seeks] == [True]
    # A seek would acknowledge the oldest of what such a pipeline left in the subscription.
    assert (deploy_after(holds_messages=True).returncode, len(cloud.seeks)) == (0, 1)
    cloud.denied = "Seek"
    assert ("roles/pubsub.subscriber" in deploy_after().stderr, service.jobs) == (True, [])


def test_an_update_keeps_the_flags_that_it_is_not_given(cloud):
    def stored():
        settings = json.loads(cloud.bucket.read("settings.json"))
        return settings["windows_seconds"], settings["workload_location"]

    assert cloud.deploy("--windows=30d", "--workload-metrics=us-east4").returncode == 0
    assert cloud.deploy("--update").returncode == 0
    assert cloud.deploy("--windows=60d", "--dry_run=True").returncode == 0
    assert stored() == ([30 * 86_400], "us-east4")
    assert cloud.deploy("--update", "--workload-metrics=off").returncode == 0
    assert stored() == ([30 * 86_400], None)


class _Tokens(BaseHTTPRequestHandler):
    """IAM Credentials. The user may act as DEPLOYER alone, and a token names its delegates."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        allowed = DEPLOYER in self.path and self.headers["Authorization"] == "Bearer user"
        token = "-".join([*asked["delegates"], "deployer"])
        self.send_response(200 if allowed else 403)
        self.end_headers()
        granted = {"accessToken": token, "expireTime": "2200-01-01T00:00:00Z"}
        self.wfile.write(json.dumps(granted if allowed else {"error": "denied"}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def signed_in(monkeypatch, service, *flags):
    """Yields the options, and the tokens that Pub/Sub's client and Dataflow were given."""
    tokens, send = [], HTTPAdapter.send
    with ThreadingHTTPServer(("127.0.0.1", 0), _Tokens) as iam, google_project() as project:
        threading.Thread(target=iam.serve_forever, args=(0.01,), daemon=True).start()
        project.stored[SUBSCRIPTION] = Subscription.pb()(name=SUBSCRIPTION)

        def send_on_loopback(adapter, request, **options):
            url = urlsplit(request.url)
            if url.hostname == "localhost":
                tokens.append(request.headers["Authorization"].removeprefix("Bearer "))
            else:
                request.url = f"http://127.0.0.1:{iam.server_port}{url.path}"
            return send(adapter, request, **{**options, "proxies": {}})

        def subscriber(credentials):
            """A plain-text channel carries no token."""
            tokens.append(credentials.token)
            channel = grpc.insecure_channel(project.env["PUBSUB_EMULATOR_HOST"])
            return SubscriberClient(
                transport=SubscriberClient.get_transport_class("grpc")(channel=channel)
            )

        monkeypatch.setattr(HTTPAdapter, "send", send_on_loopback)
        monkeypatch.setattr(preflight, "SubscriberClient", subscriber)
        monkeypatch.setattr(google.auth, "default", lambda **_: (Credentials("user"), None))
        options = PipelineOptions([*(x for x in service.flags if x != "--no_auth"), *flags])
        complete(options, SUBSCRIPTION, BUCKET)
        try:
            yield options.view_as(GoogleCloudOptions), tokens
        finally:
            iam.shutdown()


@pytest.mark.parametrize(
    ("flags", "token"),
    [
        ([], "user"),
        ([f"--impersonate_service_account={DEPLOYER}"], "deployer"),
        ([f"--impersonate_service_account=first,second,{DEPLOYER}"], "first-second-deployer"),
    ],
)
def test_both_checks_ask_as_the_account_that_will_submit(monkeypatch, service, flags, token):
    with signed_in(monkeypatch, service, *flags) as (cloud, tokens):
        preflight.check_subscription(SUBSCRIPTION, cloud)
        preflight.check_running_job(cloud)
    assert tokens == [token, token]


def test_an_account_that_may_not_be_impersonated_is_named_with_the_role(monkeypatch, service):
    with (
        signed_in(monkeypatch, service, "--impersonate_service_account=other") as (cloud, tokens),
        pytest.raises(DeployError, match=r"act as other: .*roles/iam\.serviceAccountTokenCreator"),
    ):
        preflight.check_subscription(SUBSCRIPTION, cloud)
    assert tokens == []
