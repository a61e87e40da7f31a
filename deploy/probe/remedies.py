"""What most likely lies behind each of the probe's failures."""

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError

from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE

_SIGN_IN = "Sign in with `gcloud auth application-default login`."

CLEAN_LATER = "`goodstream probe --clean` ends and removes it, once the bucket lists it."
DELETE = "With roles/storage.objectUser on the bucket, `goodstream probe --clean` removes it."
NOT_DOWN = "Give a longer --timeout: a death shows after 15s, --grace-seconds and a tick."
READ_BUCKET = (
    "Check --bucket, and that you have roles/storage.objectViewer on it. "
    "`goodstream provision` creates it."
)
WRITE_BUCKET = (
    "Give the same --bucket as the pipeline's, prefix included. "
    "The workers' account needs roles/storage.objectUser on it."
)
READ_MONITORING = (
    "You need roles/monitoring.viewer on --project, with monitoring.googleapis.com enabled. "
    f"{MONITORING_HOST_VARIABLE} must be unset, or name a running `goodstream up`."
)
LOCAL_MONITORING = f"Export {MONITORING_HOST_VARIABLE}, as `goodstream up` prints it."
WRITE_MONITORING = (
    "The workers' account needs roles/monitoring.metricWriter, with monitoring.googleapis.com "
    "enabled. Points go to the pipeline's --project, so give that one. "
    "A new metric can take ten minutes to become readable."
)
NO_HEARTBEAT = (
    "Start the pipeline with `goodstream up` or `goodstream run`, on this --bucket. On Dataflow, "
    "enable dataflow.googleapis.com and compute.googleapis.com, and give the workers' account "
    "roles/dataflow.worker, roles/pubsub.subscriber and roles/pubsub.viewer, and "
    "roles/storage.objectUser on the bucket. New workers take some minutes to start."
)
LAG = (
    "A backlog passes by itself, sooner with a higher --max_num_workers. Without one, the "
    "watermark is stuck: see the Dataflow job's log. Until then no job is watched."
)
NO_JOB = (
    "The pipeline's --subscription must be on this topic, with no filter and no other reader. "
    "--timeout must exceed its --tick-seconds plus --grace-seconds. "
    "`goodstream status` shows rejects, such as those of a wrong clock on this machine."
)


def for_reading(error: Exception, otherwise: str) -> str:
    return _SIGN_IN if _is_signed_out(error) else otherwise


def for_publishing(error: Exception) -> str:
    if _is_signed_out(error):
        return _SIGN_IN
    if isinstance(error.__cause__, exceptions.NotFound):
        return "Check --destination. `goodstream provision` creates the topic."
    if isinstance(error.__cause__, exceptions.Forbidden):
        return "You need roles/pubsub.publisher on the topic, with pubsub.googleapis.com enabled."
    if isinstance(error.__cause__, exceptions.InvalidArgument):
        return "The topic must have no schema, as `goodstream provision` creates it."
    return (
        "PUBSUB_EMULATOR_HOST must be unset, or name a running `goodstream up`. "
        "Without it, this machine must reach pubsub.googleapis.com."
    )


def _is_signed_out(error: Exception) -> bool:
    kinds = GoogleAuthError, exceptions.Unauthorized
    return isinstance(error, kinds) or isinstance(error.__cause__, kinds)
