"""`goodstream provision`"""

import json
import re
import shlex
import sys
from typing import Annotated

import typer

from goodstream.cli.arguments import ArchiveDays, TotalsDays, check_percent
from goodstream.cli.errors import UsageError, require_extra
from goodstream.protos.formatting import printable
from goodstream.protos.limits import DEFAULT_ARCHIVE_DAYS, DEFAULT_TOTALS_DAYS
from goodstream.transport.bucket import BUCKET_VARIABLE, BucketError, open_bucket

_PROJECT = r"(?:[a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]"
_NAME = r"(?!goog)[A-Za-z][A-Za-z0-9._~-]{2,254}"
_CHANNEL = r"(?:projects/[^/\s]+/notificationChannels/)?\d+"


def provision(
    project: Annotated[str, typer.Option(help="The Google Cloud project's ID.")],
    bucket: Annotated[str, typer.Option(envvar=BUCKET_VARIABLE, help="gs://bucket/prefix")],
    region: Annotated[str, typer.Option(help="Where to create the bucket.")] = "us-central1",
    name: Annotated[str, typer.Option(help="Of the topic and the subscription.")] = "goodstream",
    retention_days: Annotated[
        int, typer.Option(min=1, max=31, help="How long the subscription keeps messages.")
    ] = 31,
    min_goodput: Annotated[
        float, typer.Option(metavar="PERCENT", help="Alert when a job's last hour is below this.")
    ] = 80,
    channels: Annotated[
        list[str] | None,
        typer.Option("--notify", metavar="CHANNEL", help="A notification channel. Repeatable."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the resources, and contact nothing.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="One object a resource, with its definition.")
    ] = False,
    archive_days: ArchiveDays = DEFAULT_ARCHIVE_DAYS,
    totals_days: TotalsDays = DEFAULT_TOTALS_DAYS,
) -> None:
    """Create or update the topic, subscription, bucket, metrics, dashboards and alerts."""
    require_extra("pipeline")
    _check("--project", project, _PROJECT, "a project's ID, like my-project")
    _check("--name", name, _NAME, "3 to 255 of A-Z a-z 0-9 . _ ~ -, from a letter but not 'goog'")
    _check("--region", region, r"[A-Za-z][A-Za-z0-9-]+", "a location like us-central1")
    _check("--bucket", bucket, r"gs://.+", "like gs://bucket/prefix")
    for channel in channels or ():
        _check("--notify", channel, _CHANNEL, "a notification channel's number or path")
    check_percent(min_goodput, "--min-goodput")
    try:
        open_bucket(bucket)
    except BucketError as error:
        raise UsageError(f"--bucket: {error}") from None

    from goodstream.deploy import resources
    from goodstream.deploy.provision.plan import Resource, all_resources, converge
    from goodstream.deploy.provision.steps import ProvisionError, Step, as_dict

    def show(resource: Resource, step: Step | None) -> None:
        outcome, drifted = (step.outcome, step.drifted) if step else ("wanted", ())
        kind, title, definition = resource
        if as_json:
            plain = definition if isinstance(definition, dict) else as_dict(definition)
            fields = {"outcome": outcome, "kind": kind, "name": title, "drifted": drifted}
            print(json.dumps({**fields, "definition": plain}), flush=True)
        else:
            note = f" ({', '.join(drifted)})" if drifted else ""
            print(f"{outcome:<10}{kind:<13}{title}{note}", flush=True)

    paths = (
        c if "/" in c else f"projects/{project}/notificationChannels/{c}" for c in channels or ()
    )
    notified = tuple(dict.fromkeys(paths))
    bucket_name, _, prefix = bucket.removeprefix("gs://").partition("/")
    target = resources.Target(
        project,
        name,
        bucket_name,
        region,
        min_goodput,
        retention_days,
        notified,
        prefix.strip("/"),
        archive_days,
        totals_days,
    )
    if dry_run:
        for resource in all_resources(target):
            show(resource, None)
        print("A dry run: nothing was read or changed.", file=sys.stderr)
        return
    try:
        for resource, step in converge(target):
            show(resource, step)
    except ProvisionError as error:
        raise UsageError(printable(str(error))) from None
    print(
        f"Trainers and CI jobs publish to {resources.topic(target).name}.\n"
        f"The pipeline takes --subscription {resources.subscription(target).name}"
        f" --bucket {printable(shlex.quote(bucket))}",
        file=sys.stderr,
    )
    if not channels:
        print("Alerts reach no one until they have a channel: see --notify.", file=sys.stderr)


def _check(flag: str, text: str, pattern: str, expected: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise UsageError(f"{flag}: {text!r} is not {expected}")
