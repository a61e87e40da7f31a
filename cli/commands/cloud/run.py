"""`goodstream run`"""

import re
from typing import Annotated

import typer

from goodstream.cli import streaming
from goodstream.cli.errors import UsageError, require_extra
from goodstream.storage.bucket import BUCKET_VARIABLE, open_bucket
from goodstream.storage.stored_settings import StoredSettings, load_settings, save_settings


def run(
    context: typer.Context,
    subscription: Annotated[str, typer.Option(help="projects/PROJECT/subscriptions/NAME")],
    bucket: Annotated[
        str, typer.Option(envvar=BUCKET_VARIABLE, help="gs://bucket/prefix or a folder.")
    ],
    windows: streaming.Windows = None,
    tick_seconds: streaming.TickSeconds = None,
    grace_seconds: streaming.GraceSeconds = None,
    metrics: streaming.Metrics = None,
    workload_metrics: streaming.WorkloadMetrics = None,
    delete_older: streaming.DeleteOlder = False,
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
    from goodstream.deploy.dataflow.submit import bucket_of, submit
    from goodstream.local import beam_flags, system
    from goodstream.local.service import LocalError

    options = PipelineOptions(context.args, streaming=True)
    direct = beam_flags.is_direct(options)
    if not (direct or beam_flags.is_dataflow(options)):
        raise UsageError("--runner: only DirectRunner and DataflowRunner can read Pub/Sub")
    # Beam would pass over a flag that it does not know.
    if unknown := beam_flags.unknown_flags(options, context.args):
        raise UsageError(f"neither goodstream nor Beam takes {' '.join(unknown)}")
    if not direct and not bucket.startswith("gs://"):
        raise UsageError(
            "--bucket: workers on other machines need gs://bucket/prefix, not a folder"
        )
    flags = streaming.checked_flags(windows, tick_seconds, grace_seconds, metrics, workload_metrics)
    bucket = streaming.created_bucket(bucket)
    try:
        opened = open_bucket(bucket) if direct else bucket_of(subscription, bucket, options)
        stored = load_settings(opened) if opened else StoredSettings()
        chosen = streaming.with_flags(stored, flags, delete_older)
        settings = streaming.pipeline_settings(bucket, chosen)

        def store() -> None:
            if opened:
                save_settings(opened, chosen)

        if direct:
            stop = streaming.stop_on_signals()
            project = beam_flags.project_of(subscription, options)
            with system.sole_writer(bucket):
                store()
                system.await_redelivery(bucket, stop)
                system.run_here(subscription, project, settings, stop)
        else:
            print(submit(subscription, settings, options, store))
    # ValueError is Beam's way to say that its flags are wrong or incomplete.
    except (DeployError, LocalError, ValueError) as error:
        raise UsageError(str(error)) from error
