import subprocess
import zipfile
from pathlib import Path

import grpc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from google.pubsub_v1.types import GetSubscriptionRequest, Subscription

from goodstream.deploy.dataflow.options import DeployError, complete
from goodstream.deploy.dataflow.submit import submit
from goodstream.local.service import Service
from goodstream.pipeline.settings import Settings
from support.services.dataflow import BUCKET, OFFLINE, SUBSCRIPTION, DataflowService

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def service(tmp_path):
    with DataflowService(tmp_path) as service:
        yield service


def deploy(service, *flags):
    return submit(SUBSCRIPTION, Settings(BUCKET), PipelineOptions([*service.flags, *flags]))


@pytest.mark.slow
def test_make_deploy_submits_a_streaming_engine_job_with_the_running_code(service, tmp_path):
    theirs = tmp_path / "theirs.txt"
    theirs.write_text("\ufeffsome-profiler==1.0\r\n")
    flags = " ".join([*service.flags[2:], f"--requirements_file={theirs}"])
    names = [f"SUBSCRIPTION={SUBSCRIPTION}", f"BUCKET={BUCKET}", "REGION=us-east4"]
    done = subprocess.run(
        ["make", "--assume-old=.venv/.installed", "deploy", *names, f"FLAGS={flags}"],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "dataflow/jobs/us-east4/id-0?project=my-proj" in done.stdout, done.stderr
    assert "binary-compatible" not in done.stderr

    (job,) = service.jobs
    assert job["name"] == "goodstream"
    assert job["environment"]["version"]["job_type"] == "FNAPI_STREAMING"
    assert "enable_streaming_engine" in job["environment"]["experiments"]
    (pool,) = job["environment"]["workerPools"]
    assert pool["autoscalingSettings"]["maxNumWorkers"] == 10
    (wheel,) = tmp_path.glob("goodstream-*.whl")
    staged = {each["name"] for each in pool["packages"]}
    assert staged == {wheel.name, "extra_packages.txt", "requirements.txt"}
    assert "some-profiler==1.0" in (tmp_path / "requirements.txt").read_text().splitlines()
    shipped = zipfile.Path(wheel, "goodstream/pipeline/sinks/outbox.py")
    assert shipped.read_bytes() == (CHECKOUT / "pipeline/sinks/outbox.py").read_bytes()


def test_a_running_job_is_replaced_only_by_an_update(service):
    service.jobs.append({"id": "other", "name": "other", "currentState": "JOB_STATE_RUNNING"})
    with pytest.raises(DeployError, match="no running job goodstream in my-proj, us-central1"):
        deploy(service, "--update")
    service.jobs.append({"id": "old", "name": "goodstream", "currentState": "JOB_STATE_DRAINING"})
    with pytest.raises(DeployError, match="is draining: wait"):
        deploy(service)
    service.jobs[1]["currentState"] = "JOB_STATE_RUNNING"
    with pytest.raises(DeployError, match="add --update"):
        deploy(service)
    assert len(service.jobs) == 2

    assert "an update of the job goodstream" in deploy(service, "--update")
    assert service.jobs[2]["replaceJobId"] == "old"


@pytest.mark.slow
def test_a_refusal_is_passed_on(service):
    service.refusal = "Current user cannot act as service account"
    with pytest.raises(DeployError, match=service.refusal):
        deploy(service)


def test_a_dry_run_asks_nothing_of_the_service(service):
    assert "Nothing was submitted" in deploy(service, "--dry_run=True", "--update")
    assert service.jobs == []


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (grpc.StatusCode.NOT_FOUND, "`goodstream provision` creates it"),
        ({"enable_exactly_once_delivery": True}, "has exactly-once delivery, which"),
        ({"retry_policy": {}}, "has a retry policy, which"),
        ({"dead_letter_policy": {"dead_letter_topic": "t"}}, "has a dead-letter topic, which"),
        # These get as far as the next check.
        (grpc.StatusCode.PERMISSION_DENIED, "no running job"),
        ({"retain_acked_messages": True}, "no running job"),
    ],
)
def test_the_subscription_is_checked_first(service, tmp_path, monkeypatch, answer, message):
    def get(_, context):
        if isinstance(answer, grpc.StatusCode):
            context.abort(answer, "no")
        return Subscription.pb()(**answer)

    methods = {"GetSubscription": (GetSubscriptionRequest.pb(), get)}
    with Service("Pub/Sub", 0, {"google.pubsub.v1.Subscriber": methods}) as pubsub:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", pubsub.host)
        with pytest.raises(DeployError, match=message):
            deploy(service, "--update")
    assert list(tmp_path.iterdir()) == []


def completed(*flags):
    """Never builds a pipeline: with some of these flags, Beam would look for credentials."""
    options = PipelineOptions([*OFFLINE, *flags])
    complete(options, SUBSCRIPTION, f"{BUCKET}/")
    return options.get_all_options()


def test_defaults_come_from_the_subscription_and_the_bucket_and_yield_to_flags():
    assert completed()["staging_location"] == f"{BUCKET}/dataflow/staging"
    assert completed()["temp_location"] == f"{BUCKET}/dataflow/temp"
    given = completed("--project=other", "--job_name=x", "--num_workers=20")
    assert (given["project"], given["job_name"], given["max_num_workers"]) == ("other", "x", 20)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--region=", "--region is missing"),
        ("--region=us-central1-a", "is not a region"),
        ("--temp_location=/tmp", "Invalid GCS path.*temp_location"),
        ("--staging_location=gs://My_Bucket/x", "Invalid GCS bucket.*staging_location"),
        ("--job_name=Good_Stream", "Invalid job_name"),
        ("--project=1234", "not project number"),
        ("--max_num_workers=0", "to be positive"),
        ("--setup_file=setup.py", "ships itself"),
    ],
)
def test_mistakes_in_flags_are_named(flag, message):
    with pytest.raises(DeployError, match=message):
        completed(flag)


def test_a_shell_that_is_set_up_for_local_mode_cannot_deploy(monkeypatch):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", "127.0.0.1:8085")
    with pytest.raises(DeployError, match="PUBSUB_EMULATOR_HOST is set"):
        completed()
