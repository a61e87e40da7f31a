"""`goodstream provision`"""

import json
import re
import shlex
import sys
from dataclasses import replace
from typing import Annotated, Any

import typer

from goodstream.alerting.conditions import DEFAULT_MIN_GOODPUT_PERCENT
from goodstream.cli.arguments import check_percent
from goodstream.cli.errors import UsageError, require_extra
from goodstream.cli.retention import ArchiveDays, TotalsDays
from goodstream.cli.streaming import DeleteOlder
from goodstream.common.formatting import printable
from goodstream.storage.bucket import BUCKET_VARIABLE, BucketError, open_bucket
from goodstream.storage.retention import how_long

_PROJECT = r"(?:[a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]"
_NAME = r"(?!goog)[A-Za-z][A-Za-z0-9._~-]{2,254}"
_CHANNEL = r"(?:projects/[^/\s]+/notificationChannels/)?\d+"
# Pub/Sub's longest.
_RETENTION_DAYS = 31


def provision(
    project: Annotated[str, typer.Option(help="The Google Cloud project's ID.")],
    bucket: Annotated[str, typer.Option(envvar=BUCKET_VARIABLE, help="gs://bucket/prefix")],
    region: Annotated[str, typer.Option(help="Where to create the bucket.")] = "us-central1",
    name: Annotated[str, typer.Option(help="Of the topic and the subscription.")] = "goodstream",
    retention_days: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=_RETENTION_DAYS,
            help="How long the subscription keeps messages.",
            show_default=f"as before, at first {_RETENTION_DAYS}",
        ),
    ] = None,
    min_goodput: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Alert when a job's last hour is below this.",
            show_default=f"as before, at first {DEFAULT_MIN_GOODPUT_PERCENT}",
        ),
    ] = None,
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
    archive_days: ArchiveDays = None,
    totals_days: TotalsDays = None,
    delete_older: DeleteOlder = False,
    soft_delete: Annotated[
        str | None,
        typer.Option(metavar="off|keep", help="What to do if the bucket has soft delete on."),
    ] = None,
) -> None:
    """Create or update the topic, subscription, bucket, metrics, dashboards and alerts."""
    require_extra("pipeline")
    _check("--project", project, _PROJECT, "a project's ID, like my-project")
    _check("--name", name, _NAME, "3 to 255 of A-Z a-z 0-9 . _ ~ -, from a letter but not 'goog'")
    _check("--region", region, r"[A-Za-z][A-Za-z0-9-]+", "a location like us-central1")
    _check("--bucket", bucket, r"gs://.+", "like gs://bucket/prefix")
    for channel in channels or ():
        _check("--notify", channel, _CHANNEL, "a notification channel's number or path")
    if min_goodput is not None:
        check_percent(min_goodput, "--min-goodput")
    if soft_delete is not None:
        _check("--soft-delete", soft_delete, "off|keep", "off or keep")
    try:
        open_bucket(bucket)
    except BucketError as error:
        raise UsageError(f"--bucket: {error}") from None

    from goodstream.deploy import resources
    from goodstream.deploy.provision.plan import Plan, Resource, all_resources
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
    defaults = resources.Target(
        project,
        name,
        bucket_name,
        region,
        DEFAULT_MIN_GOODPUT_PERCENT,
        _RETENTION_DAYS,
        notified,
        f"{prefix.strip('/')}/".lstrip("/"),
    )
    flags = {
        "min_goodput_percent": min_goodput,
        "retention_days": retention_days,
        "archive_days": archive_days,
        "totals_days": totals_days,
    }
    given: dict[str, Any] = {field: value for field, value in flags.items() if value is not None}
    if dry_run:
        for resource in all_resources(replace(defaults, **given)):
            show(resource, None)
        print("A dry run: nothing was read or changed, so it shows a first run.", file=sys.stderr)
        return
    try:
        plan = Plan(defaults, given, delete_older, soft_delete)
        for resource, step in plan.apply():
            show(resource, step)
    except ProvisionError as error:
        raise UsageError(printable(str(error))) from None
    target = plan.target
    if target.is_versioned:
        print("Versioning is on, so a rule deletes what each tick replaces.", file=sys.stderr)
    print(
        f"The bucket keeps events {how_long(target.archive_days)}, "
        f"and hourly totals {how_long(target.totals_days)}.\n"
        f"Trainers and CI jobs publish to {resources.topic(target).name}.\n"
        f"The pipeline takes --subscription {resources.subscription(target).name}"
        f" --bucket {printable(shlex.quote(bucket))}",
        file=sys.stderr,
    )
    if not plan.has_channels:
        print("Alerts reach no one until they have a channel: see --notify.", file=sys.stderr)


def _check(flag: str, text: str, pattern: str, expected: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise UsageError(f"{flag}: {text!r} is not {expected}")
