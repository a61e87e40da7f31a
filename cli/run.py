"""`goodstream run`"""

import re
from typing import Annotated

import typer

from goodstream.cli import streaming
from goodstream.cli.arguments import DEFAULT_WINDOWS
from goodstream.cli.errors import UsageError, require_extra
from goodstream.transport.bucket import BUCKET_VARIABLE


def run(
    context: typer.Context,
    subscription: Annotated[str, typer.Option(help="projects/PROJECT/subscriptions/NAME")],
    bucket: Annotated[
        str, typer.Option(envvar=BUCKET_VARIABLE, help="gs://bucket/prefix or a folder.")
    ],
    windows: streaming.Windows = DEFAULT_WINDOWS,
    tick_seconds: streaming.TickSeconds = 60,
    grace_seconds: streaming.GraceSeconds = 60,
    metrics: streaming.Metrics = "all",
    workload_metrics: streaming.WorkloadMetrics = None,
) -> None:
    """Run the pipeline on a Pub/Sub subscription, here or on Dataflow.

    Other flags go to Beam. To deploy, add --runner DataflowRunner --region REGION, and --update
    to replace the running job.
    """
    require_extra("pipeline")
    if not re.fullmatch(r"projects/[^/]+/subscriptions/[^/]+", subscription):
        raise UsageError(
            f"--subscription: {subscription!r} is not like projects/PROJECT/subscriptions/NAME"
        )
    streaming.log_to_stderr()

    from apache_beam.options.pipeline_options import PipelineOptions

    from goodstream.deploy.dataflow.options import DeployError
    from goodstream.deploy.dataflow.submit import submit
    from goodstream.pipeline import launch
    from goodstream.pipeline.local.direct import PipelineError

    options = PipelineOptions(context.args, streaming=True)
    direct = launch.is_direct(options)
    if not (direct or launch.is_dataflow(options)):
        raise UsageError("--runner: only DirectRunner and DataflowRunner can read Pub/Sub")
    # Beam would pass over a flag that it does not know.
    if unknown := launch.unknown_flags(options, context.args):
        raise UsageError(f"neither goodstream nor Beam takes {' '.join(unknown)}")
    if not direct and not bucket.startswith("gs://"):
        raise UsageError(
            "--bucket: workers on other machines need gs://bucket/prefix, not a folder"
        )
    settings = streaming.checked_settings(
        bucket, windows, tick_seconds, grace_seconds, workload_metrics, metrics
    )
    try:
        if direct:
            launch.run_here(subscription, settings, options, streaming.stop_on_signals())
        else:
            print(submit(subscription, settings, options))
    except PipelineError as error:
        raise UsageError(f"the pipeline stopped: {error}") from error
    # ValueError is Beam's way to say that its flags are wrong or incomplete.
    except (DeployError, ValueError) as error:
        raise UsageError(str(error)) from error
