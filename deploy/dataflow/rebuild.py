"""Submits the batch job that rebuilds every ledger."""

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions

from goodstream.deploy.dataflow.options import DeployError, complete_any
from goodstream.deploy.dataflow.submit import hand_over
from goodstream.pipeline.repair.batch import build
from goodstream.pipeline.repair.rebuild import Rebuilder

# Dataflow runs one job of a name at a time, so two rebuilds cannot meet.
DEFAULT_JOB_NAME = "goodstream-rebuild"


def submit_rebuild(rebuilder: Rebuilder, options: PipelineOptions) -> str:
    """Returns a line for the user once Dataflow has the job."""
    cloud = options.view_as(GoogleCloudOptions)
    if not rebuilder.location.startswith("gs://"):
        raise DeployError("--bucket: workers on other machines need gs://bucket/prefix")
    if not cloud.project:
        raise DeployError("--project is missing: give the project that runs the job")
    if cloud.update:
        raise DeployError("--update is for the streaming job")
    cloud.job_name = cloud.job_name or DEFAULT_JOB_NAME
    complete_any(options, rebuilder.location)
    return hand_over(lambda: build(beam.Pipeline(options=options), rebuilder), options)
