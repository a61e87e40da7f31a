"""`goodstream watch`"""

import re
import sys
import time
from typing import Annotated

import typer

from goodstream.alerting.audience import Audience
from goodstream.alerting.watcher import Watcher
from goodstream.alerting.webhook import Webhook
from goodstream.cli import streaming
from goodstream.cli.arguments import BucketOption, check_percent, parse_labels
from goodstream.cli.errors import UsageError, blaming, warn
from goodstream.storage.bucket import BucketError
from goodstream.storage.results import Results

WebhookOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="GOODSTREAM_WEBHOOK",
        help="Post incidents to this incoming webhook of Slack, Google Chat or Mattermost.",
    ),
]
MinGoodput = Annotated[
    float,
    typer.Option(metavar="PERCENT", help="Also post when a job's hourly goodput is under this."),
]
DashboardUrl = Annotated[
    str, typer.Option(metavar="URL", help="Where the chat's readers find the dashboard, for links.")
]


def watch(
    context: typer.Context,
    bucket: BucketOption,
    webhook: WebhookOption = None,
    min_goodput: MinGoodput = 0,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="KEY=VALUE", help="Tell only of the jobs that have it."),
    ] = None,
    dashboard_url: DashboardUrl = "",
) -> None:
    """Tell a chat when a job stops or trains again, or the pipeline goes silent, until Ctrl-C."""
    if context.args:
        raise UsageError("watch takes only options: give the URL as --webhook URL")
    stop = streaming.stop_on_signals()
    watcher = checked_watcher(
        bucket, webhook, min_goodput, Audience(parse_labels(labels), dashboard_url)
    )
    try:
        Results(bucket).require_bucket()
    except BucketError as error:
        warn(str(error))
    print(f"Watching {bucket} until Ctrl-C.", file=sys.stderr)
    watcher.run(stop)


def checked_watcher(
    bucket: str,
    url: str | None,
    min_goodput: float,
    audience: Audience,
    with_pipeline: bool = False,
) -> Watcher:
    if url is None:
        raise UsageError("give --webhook URL, or set GOODSTREAM_WEBHOOK")
    check_percent(min_goodput, "--min-goodput")
    if not re.fullmatch(r"(?:https?://[!-~]+)?", audience.dashboard_url):
        raise UsageError("--dashboard-url: it is not a URL like http://host:8087")
    with blaming("--webhook"):
        webhook = Webhook(url)
    return Watcher(bucket, webhook, min_goodput, warn, time.time(), with_pipeline, audience)
