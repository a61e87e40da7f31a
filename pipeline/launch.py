"""Which runner Beam's flags name, and running the graph in this process."""

import logging
import os
import threading
from dataclasses import replace

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from google.auth.exceptions import GoogleAuthError

from goodstream.pipeline import graph
from goodstream.pipeline.local.direct import PipelineError, run_directly
from goodstream.pipeline.rivals import sole_writer
from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE, Settings

_log = logging.getLogger(__name__)


def unknown_flags(options: PipelineOptions, flags: list[str]) -> list[str]:
    unknown: list[str] = []
    options.get_all_options(
        add_extra_args_fn=lambda parser: unknown.extend(parser.parse_known_args(flags)[1]),
        retain_unknown_options=True,
    )
    return unknown


def is_direct(options: PipelineOptions) -> bool:
    return _runner(options) in ("direct", "bundlebaseddirect")


def is_dataflow(options: PipelineOptions) -> bool:
    return _runner(options) == "dataflow"


def run_here(
    subscription: str, settings: Settings, options: PipelineOptions, stop: threading.Event
) -> None:
    """Runs in this process until `stop` is set."""
    host = os.environ.get(MONITORING_HOST_VARIABLE) or None
    project: str | None = project_of(subscription, options)
    if host is None and os.environ.get("PUBSUB_EMULATOR_HOST"):
        # An emulator's events do not belong in a real project's metrics.
        _log.warning(
            "writing no metrics: Pub/Sub is emulated and %s is not set", MONITORING_HOST_VARIABLE
        )
        project = None
    here = replace(settings, project=project, monitoring_host=host)
    try:
        with sole_writer(settings.bucket):
            run_directly(lambda pipeline: graph.build(pipeline, subscription, here), options, stop)
    except GoogleAuthError as error:
        raise PipelineError(f"cannot sign in to Pub/Sub: {error}") from error


def _runner(options: PipelineOptions) -> str:
    return str(options.view_as(StandardOptions).runner or "direct").lower().removesuffix("runner")


def project_of(subscription: str, options: PipelineOptions) -> str:
    """The one that --project names, else the subscription's."""
    return str(options.view_as(GoogleCloudOptions).project or subscription.split("/")[1])
