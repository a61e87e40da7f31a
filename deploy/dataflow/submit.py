"""Builds the Dataflow job, stages it and hands it over."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TestOptions,
)
from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError

from goodstream.common.text import to_text
from goodstream.deploy.dataflow import package, preflight
from goodstream.deploy.dataflow.options import DeployError, complete
from goodstream.pipeline import graph
from goodstream.pipeline.settings import Settings
from goodstream.storage.bucket import Bucket

# At some 150 ms a write, enough for 10,000 jobs that tick each minute, twice over.
# The shard is the key of the outboxes' state, so an update must not change their number.
SINK_SHARDS = 64


def build(subscription: str, settings: Settings, options: PipelineOptions) -> beam.Pipeline:
    """The graph, for options that are complete."""
    pipeline = beam.Pipeline(options=options)
    project = options.view_as(GoogleCloudOptions).project
    deployed = replace(settings, project=project, sink_shards=SINK_SHARDS, announces=True)
    graph.build(pipeline, subscription, deployed)
    return pipeline


def bucket_of(subscription: str, location: str, options: PipelineOptions) -> Bucket | None:
    """As the account that will submit the job. None with --no_auth, which contacts nothing."""
    complete(options, subscription, location)
    with _explained():
        return preflight.signed_in_bucket(location, options.view_as(GoogleCloudOptions))


def submit(
    subscription: str,
    settings: Settings,
    options: PipelineOptions,
    on_start: Callable[[], None] = lambda: None,
) -> str:
    """Hands over the streaming job. `on_start` is called once the checks have passed."""
    complete(options, subscription, settings.bucket)
    cloud = options.view_as(GoogleCloudOptions)

    def prepare() -> None:
        preflight.check_subscription(subscription, cloud)
        preflight.check_running_job(cloud)
        if not cloud.update:
            preflight.seek_after_crash(subscription, settings.bucket, cloud)
        on_start()

    return hand_over(lambda: build(subscription, settings, options), options, prepare)


def hand_over(
    build_job: Callable[[], beam.Pipeline],
    options: PipelineOptions,
    prepare: Callable[[], None] = lambda: None,
) -> str:
    """Returns a line for the user once Dataflow has the job, and does not wait for it to start."""
    cloud = options.view_as(GoogleCloudOptions)
    dry_run = options.view_as(TestOptions).dry_run
    with _explained():
        if not (dry_run or cloud.template_location):
            prepare()
        else:
            # Beam would look for the job to replace even so.
            cloud.update = False
        with tempfile.TemporaryDirectory() as folder:
            _ship_package(options.view_as(SetupOptions), Path(folder))
            result: Any = build_job().run()
    if dry_run:
        return f"Built the job {cloud.job_name}. Nothing was submitted."
    if cloud.template_location:
        return f"Wrote the template {cloud.template_location}. Nothing was submitted."
    return (
        f"Submitted {'an update of ' if cloud.update else ''}the job {cloud.job_name}: "
        f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{result.job_id()}"
        f"?project={cloud.project}"
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        raise DeployError(
            f"cannot sign in to Google Cloud; try `gcloud auth application-default login`: {error}"
        ) from error
    except PackageNotFoundError as error:
        raise DeployError(f"cannot stage the job: {error.name} is not installed here") from error
    # Beam reports a failed upload as OSError, and a failed download by pip as RuntimeError.
    except (GoogleAPIError, DataflowJobAlreadyExistsError, OSError, RuntimeError) as error:
        raise DeployError(f"cannot submit the job: {error}") from error


def _ship_package(setup: SetupOptions, folder: Path) -> None:
    """The user's own requirements and packages go too."""
    setup.extra_packages = [*(setup.extra_packages or []), str(package.write_wheel(folder))]
    # Beam warns of every wheel that it might not fit the workers' platform. Ours is pure Python.
    logging.getLogger("apache_beam.runners.portability.stager").addFilter(
        lambda record: str(folder) not in record.getMessage()
    )
    try:
        theirs = to_text(Path(file).read_bytes()) if (file := setup.requirements_file) else ""
    except ValueError as error:
        raise DeployError(f"{file}: {error}") from None
    if lines := [*package.pinned_requirements(), *theirs.splitlines()]:
        requirements = folder / "requirements.txt"
        requirements.write_text("\n".join(lines), "utf-8")
        setup.requirements_file = str(requirements)
