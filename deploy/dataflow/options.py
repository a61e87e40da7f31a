"""Beam's flags for Dataflow: goodstream's defaults, and the mistakes that Beam would not name."""

import os
import re

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    WorkerOptions,
)
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

from goodstream.local.beam_flags import project_of

# Dataflow runs one job of a name at a time. Two would each get half of the subscription's messages.
DEFAULT_JOB_NAME = "goodstream"
# Dataflow's own limit is 100. On paper, this is enough for 10,000 jobs.
DEFAULT_MAX_WORKERS = 10

_EMULATOR_VARIABLES = ("PUBSUB_EMULATOR_HOST", "STORAGE_EMULATOR_HOST")


class DeployError(Exception):
    """The job was not submitted. The message says why."""


def complete(options: PipelineOptions, subscription: str, bucket: str) -> None:
    """Fills in the defaults and checks the result. Opens no connection."""
    options.view_as(StandardOptions).streaming = True
    cloud = options.view_as(GoogleCloudOptions)
    cloud.enable_streaming_engine = True
    cloud.project = project_of(subscription, options)
    cloud.job_name = cloud.job_name or DEFAULT_JOB_NAME
    complete_any(options, bucket)


def complete_any(options: PipelineOptions, bucket: str) -> None:
    """The part of `complete` that a batch job needs too."""
    options.view_as(StandardOptions).runner = "DataflowRunner"
    cloud = options.view_as(GoogleCloudOptions)
    cloud.temp_location = cloud.temp_location or f"{bucket.rstrip('/')}/dataflow/temp"
    cloud.staging_location = cloud.staging_location or f"{bucket.rstrip('/')}/dataflow/staging"
    workers = options.view_as(WorkerOptions)
    if workers.max_num_workers is None:
        workers.max_num_workers = max(DEFAULT_MAX_WORKERS, workers.num_workers or 0)
    setup = options.view_as(SetupOptions)
    # The main module is the command line, which workers do not have.
    setup.save_main_session = False

    # Beam would ask gcloud, and the job could land wherever that happens to point.
    if not cloud.region:
        raise DeployError("--region is missing: give the bucket's region, such as us-central1")
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+\d+", cloud.region):
        raise DeployError(f"--region: {cloud.region!r} is not a region like us-central1")
    if setup.setup_file:
        raise DeployError("--setup_file is not needed: goodstream ships itself to the workers")
    validator = PipelineOptionsValidator(options, DataflowRunner())
    errors = validator.validate_num_workers(workers)
    # False for an endpoint on localhost, which may stage to a folder.
    if validator.is_service_runner():
        errors += validator.validate_cloud_options(cloud)
        # Beam would replace a bad location, if need be with a bucket that it creates.
        errors += validator.validate_gcs_path(cloud, "temp_location")
        errors += validator.validate_gcs_path(cloud, "staging_location")
        errors += [
            f"{name} is set, and Dataflow cannot reach an emulator: unset it."
            for name in _EMULATOR_VARIABLES
            if os.environ.get(name)
        ]
    if errors:
        raise DeployError(" ".join(errors))
