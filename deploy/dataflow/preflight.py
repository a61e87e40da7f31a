"""What is asked of Google Cloud before anything is staged."""

import logging
import os
import time
from typing import Any

import google.auth
from apache_beam.options.pipeline_options import GoogleCloudOptions
from google.api_core import exceptions
from google.auth import impersonated_credentials
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import RefreshError
from google.auth.transport.requests import Request
from google.cloud import dataflow_v1beta3 as dataflow
from google.cloud.pubsub_v1 import SubscriberClient

from goodstream.common.formatting import format_time
from goodstream.deploy.dataflow.options import DeployError
from goodstream.pipeline.settings import LEDGER_BACKUP_SECONDS
from goodstream.storage.bucket import Bucket, open_bucket
from goodstream.storage.health import last_heartbeat, tick_timeout_seconds

_TIMEOUT_SECONDS = 30

_log = logging.getLogger(__name__)


def check_subscription(subscription: str, cloud: GoogleCloudOptions) -> None:
    """Dataflow would take the job, start its workers and only then fail."""
    if (client := _subscriber(cloud)) is None:
        return
    try:
        with client:
            found = client.get_subscription(subscription=subscription, timeout=_TIMEOUT_SECONDS)
    except exceptions.NotFound:
        raise DeployError(
            f"there is no subscription {subscription}: `goodstream provision` creates it"
        ) from None
    except exceptions.PermissionDenied:
        # Only the workers need access.
        _log.warning("%s was not checked: you may not view it", subscription)
        return
    unsupported = {
        "exactly-once delivery": found.enable_exactly_once_delivery,
        "message ordering": found.enable_message_ordering,
        "a dead-letter topic": found.dead_letter_policy.dead_letter_topic,
        "a retry policy": "retry_policy" in found,
        "a push endpoint": found.push_config.push_endpoint,
    }
    if features := [name for name, is_on in unsupported.items() if is_on]:
        raise DeployError(
            f"{subscription} has {' and '.join(features)}, which Dataflow does not support"
        )


def check_running_job(cloud: GoogleCloudOptions) -> None:
    """With --update and no job to update, Beam lists the jobs for ever."""
    state = _active_state(cloud)
    job = f"job {cloud.job_name} in {cloud.project}, {cloud.region}"
    if state is None:
        if cloud.update:
            raise DeployError(f"--update: there is no running {job}; leave it out to start one")
    elif state == "draining":
        # An update is Google's remedy for a drain that is stuck.
        if not cloud.update:
            raise DeployError(
                f"the {job} is draining: wait until it has stopped, or add --update to replace it"
            )
    elif state != "running":
        raise DeployError(f"the {job} is {state}: wait until it runs or has stopped")
    elif not cloud.update:
        raise DeployError(f"the {job} is running: add --update to replace it and keep its state")


def seek_after_crash(subscription: str, location: str, cloud: GoogleCloudOptions) -> None:
    """A job that failed or was cancelled has lost what it read since its last backups."""
    bucket = signed_in_bucket(location, cloud)
    health = last_heartbeat(bucket) if bucket else None
    if health is None or health.stopped or health.holds_messages:
        return
    if health.subscription != subscription.rpartition("/")[2]:
        return
    # A seek also acknowledges all that is older, so a wrong clock's heartbeat is of no use.
    if health.as_of > time.time() or (client := _subscriber(cloud)) is None:
        return
    seconds = int(health.as_of - tick_timeout_seconds(health) - 2 * LEDGER_BACKUP_SECONDS)
    request = {"subscription": subscription, "time": {"seconds": seconds}}
    try:
        with client:
            client.seek(request, timeout=_TIMEOUT_SECONDS)
    except exceptions.PermissionDenied:
        raise DeployError(
            "the last pipeline was not drained, so its last messages must be read again. "
            f"That needs roles/pubsub.subscriber on {subscription}"
        ) from None
    _log.warning(
        "the last pipeline was not drained: reading again from %s UTC", format_time(seconds)
    )


def signed_in_bucket(location: str, cloud: GoogleCloudOptions) -> Bucket | None:
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return open_bucket(location)
    return None if cloud.no_auth else open_bucket(location, _credentials(cloud))


def _subscriber(cloud: GoogleCloudOptions) -> Any:
    if os.environ.get("PUBSUB_EMULATOR_HOST"):
        return SubscriberClient(credentials=None)
    return None if cloud.no_auth else SubscriberClient(credentials=_credentials(cloud))


def _credentials(cloud: GoogleCloudOptions) -> Any:
    """Whom Beam will submit as. Its own function would retry, and then go on anonymously."""
    if cloud.no_auth:
        return AnonymousCredentials()
    own, _ = google.auth.default(scopes=cloud.gcp_oauth_scopes)
    if not cloud.impersonate_service_account:
        return own
    *delegates, account = cloud.impersonate_service_account.split(",")
    kind: Any = impersonated_credentials.Credentials
    borrowed = kind(own, account, cloud.gcp_oauth_scopes, delegates)
    try:
        # Within a gRPC call, a refusal would pass for an outage.
        borrowed.refresh(Request())
    except RefreshError as error:
        raise DeployError(
            f"cannot act as {account}: that needs roles/iam.serviceAccountTokenCreator on it, "
            f"with iamcredentials.googleapis.com enabled: {error}"
        ) from error
    return borrowed


def _active_state(cloud: GoogleCloudOptions) -> str | None:
    client = dataflow.JobsV1Beta3Client(
        credentials=_credentials(cloud),
        client_options={"api_endpoint": (cloud.dataflow_endpoint or "").rstrip("/") or None},
        transport="rest",
    )
    request = dataflow.ListJobsRequest(
        project_id=cloud.project,
        location=cloud.region,
        filter=dataflow.ListJobsRequest.Filter.ACTIVE,
    )
    for job in client.list_jobs(request, timeout=_TIMEOUT_SECONDS):
        if job.name == cloud.job_name:
            return str(job.current_state.name).removeprefix("JOB_STATE_").lower()
    return None
