"""`goodstream up`"""

import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from goodstream.cli import streaming
from goodstream.cli.arguments import DEFAULT_WINDOWS, ArchiveDays, TotalsDays
from goodstream.cli.dashboard import DashboardPort
from goodstream.cli.errors import UsageError, require_extra
from goodstream.cli.watch import MinGoodput, WebhookOption, checked_watcher
from goodstream.protos.limits import DEFAULT_ARCHIVE_DAYS, DEFAULT_TOTALS_DAYS
from goodstream.results.bucket import Results
from goodstream.results.watcher import Watcher

_Port = Annotated[int, typer.Option(min=0, max=65_535, help="On loopback. 0 is any free port.")]


def up(
    folder: Annotated[
        Path, typer.Option("--dir", help="Holds the bucket and the services' data.")
    ] = Path(".goodstream"),
    windows: streaming.Windows = DEFAULT_WINDOWS,
    tick_seconds: streaming.TickSeconds = 60,
    grace_seconds: streaming.GraceSeconds = 60,
    metrics: streaming.Metrics = "all",
    pubsub_port: _Port = 8085,
    monitoring_port: _Port = 8086,
    dashboard_port: DashboardPort = None,
    webhook: WebhookOption = None,
    min_goodput: MinGoodput = 0,
    archive_days: ArchiveDays = DEFAULT_ARCHIVE_DAYS,
    totals_days: TotalsDays = DEFAULT_TOTALS_DAYS,
) -> None:
    """Run the local services, pipeline and dashboard until Ctrl-C, and print what to export."""
    require_extra("pipeline")
    folder = folder.expanduser()
    settings = streaming.checked_settings(
        str(folder / "bucket"), windows, tick_seconds, grace_seconds, metrics=metrics
    )
    watcher = None
    if webhook is not None or min_goodput:
        watcher = checked_watcher(settings.bucket, webhook, min_goodput, with_pipeline=True)
    stop = streaming.stop_on_signals()
    streaming.log_to_stderr()

    from goodstream.dashboard.server import ListenError, serve_apart
    from goodstream.pipeline.local.direct import PipelineError
    from goodstream.pipeline.local.service import ServiceError
    from goodstream.pipeline.local.system import run_local

    try:
        with (
            serve_apart(Results(settings.bucket), dashboard_port) as (address, tell_environment),
            ExitStack() as running,
        ):

            def on_ready(environment: dict[str, str]) -> None:
                # No sooner, since another `up` may turn out to hold the folder.
                if watcher:
                    running.enter_context(_watching(watcher, stop))
                tell_environment(environment)
                _announce(address, environment)

            run_local(
                folder,
                settings,
                pubsub_port,
                monitoring_port,
                archive_days,
                totals_days,
                stop,
                on_ready,
            )
    except (ListenError, ServiceError) as error:
        raise UsageError(str(error)) from error
    except PipelineError as error:
        raise UsageError(f"the pipeline stopped: {error}") from error


@contextmanager
def _watching(watcher: Watcher, stop: threading.Event) -> Iterator[None]:
    thread = threading.Thread(target=watcher.run, args=(stop,), name="goodstream-watch")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _announce(dashboard: str, environment: dict[str, str]) -> None:
    print(f"goodstream is up until Ctrl-C, with its dashboard at {dashboard}", file=sys.stderr)
    print("To reach it from another shell:", file=sys.stderr)
    for name, value in environment.items():
        print(f"export {name}={shlex.quote(value)}", flush=True)
