"""`goodstream up`"""

import shlex
import socket
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from goodstream.alerting.audience import Audience
from goodstream.cli import streaming
from goodstream.cli.arguments import PriceOption, check_percent, parse_prices
from goodstream.cli.commands.dashboard import LOOPBACK, DashboardHost, DashboardPort
from goodstream.cli.commands.watch import DashboardUrl, WebhookOption, checked_watcher
from goodstream.cli.errors import UsageError, require_extra
from goodstream.cli.retention import ArchiveDays, TotalsDays, folder_days
from goodstream.local.background import in_background
from goodstream.storage.bucket import open_bucket
from goodstream.storage.results import Results
from goodstream.storage.retention import how_long
from goodstream.storage.stored_settings import load_settings, save_settings

_Port = Annotated[int, typer.Option(min=0, max=65_535, help="On loopback. 0 is any free port.")]


def up(
    folder: Annotated[
        Path, typer.Option("--dir", help="Holds the bucket and the services' data.")
    ] = Path(".goodstream"),
    events: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Also follow this folder, which trainers and collect name as their destination.",
            show_default="as before, at first none",
        ),
    ] = None,
    windows: streaming.Windows = None,
    tick_seconds: streaming.TickSeconds = None,
    grace_seconds: streaming.GraceSeconds = None,
    metrics: streaming.Metrics = None,
    pubsub_port: _Port = 8085,
    monitoring_port: _Port = 8086,
    dashboard_port: DashboardPort = None,
    dashboard_host: DashboardHost = LOOPBACK,
    dashboard_url: DashboardUrl = "",
    price: PriceOption = None,
    webhook: WebhookOption = None,
    no_webhook: Annotated[
        bool, typer.Option("--no-webhook", help="Post nothing, although the last start did.")
    ] = False,
    min_goodput: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Also post when a job's hourly goodput is under this.",
            show_default="as before, at first 0",
        ),
    ] = None,
    archive_days: ArchiveDays = None,
    totals_days: TotalsDays = None,
    delete_older: streaming.DeleteOlder = False,
) -> None:
    """Run the local services, pipeline and dashboard until Ctrl-C, and print what to export."""
    require_extra("pipeline")
    folder = folder.expanduser()
    flags = streaming.checked_flags(windows, tick_seconds, grace_seconds, metrics)
    if min_goodput is not None:
        check_percent(min_goodput, "--min-goodput")
        flags["min_goodput"] = min_goodput
    webhook, prices = None if no_webhook else webhook, parse_prices(price)
    if events:
        flags["events_folder"] = streaming.created_bucket(str(events))
    bucket = streaming.created_bucket(str(folder / "bucket"))
    stored = load_settings(open_bucket(bucket))
    if stored.has_webhook and webhook is None and not no_webhook:
        raise UsageError(
            "the last start posted incidents to a webhook, whose URL is never stored: give "
            "--webhook URL or set GOODSTREAM_WEBHOOK again, or give --no-webhook"
        )
    archive_days, totals_days = folder_days(bucket, stored, archive_days, totals_days, delete_older)
    flags.update(archive_days=archive_days, totals_days=totals_days, has_webhook=bool(webhook))
    chosen = streaming.with_flags(stored, flags, delete_older)
    settings = streaming.pipeline_settings(bucket, chosen)
    kept = f"It keeps events {how_long(archive_days)}, and hourly totals {how_long(totals_days)}."
    watcher, audience = None, Audience(dashboard_url=dashboard_url)
    if webhook is not None or min_goodput:
        watcher = checked_watcher(bucket, webhook, chosen.min_goodput, audience, with_pipeline=True)
    stop = streaming.stop_on_signals()
    streaming.log_to_stderr()

    from goodstream.dashboard.server import ListenError, serve_apart
    from goodstream.local import system
    from goodstream.local.broker import SUBSCRIPTION
    from goodstream.local.service import PROJECT, LocalError

    try:
        with (
            serve_apart(Results(bucket), dashboard_host, dashboard_port, prices) as (address, tell),
            system.stand_ins(folder, bucket, pubsub_port, monitoring_port) as environment,
            system.sole_writer(bucket, archive_days, totals_days),
            # No sooner, since another `up` may turn out to hold the folder.
            in_background(watcher.run, stop) if watcher else nullcontext(),
        ):
            save_settings(open_bucket(bucket), chosen)
            audience.dashboard_url = dashboard_url or address.replace(
                "0.0.0.0", socket.gethostname()
            )
            if chosen.events_folder:
                environment = environment | {"GOODSTREAM_DESTINATION": f"{chosen.events_folder}/"}
            tell(environment)
            _announce(address, kept, environment)
            with system.following(chosen.events_folder, folder, stop):
                system.run_here(SUBSCRIPTION, PROJECT, settings, stop)
    except (ListenError, LocalError) as error:
        raise UsageError(str(error)) from error


def _announce(dashboard: str, kept: str, environment: dict[str, str]) -> None:
    print(f"goodstream is up until Ctrl-C, with its dashboard at {dashboard}", file=sys.stderr)
    print(kept, file=sys.stderr)
    print("To reach it from another shell:", file=sys.stderr)
    for name, value in environment.items():
        print(f"export {name}={shlex.quote(value)}", flush=True)
