"""The topic, the subscription, the bucket and the metric descriptors."""

from dataclasses import dataclass
from typing import Any

from google.api.metric_pb2 import MetricDescriptor  # type: ignore[import-untyped]
from google.pubsub_v1 import Subscription, Topic

from goodstream.protos.limits import DEFAULT_ARCHIVE_DAYS, DEFAULT_TOTALS_DAYS
from goodstream.results.metrics import METRICS
from goodstream.transport import layout


@dataclass(frozen=True)
class Target:
    """What differs from one deployment to the next.

    Attributes:
        name: Of both the topic and the subscription.
        bucket: Its bare name. The pipeline writes under `prefix`.
        archive_days: Zero is for ever, as for `totals_days`.
        channels: Notification channels, by their full paths.
    """

    project: str
    name: str
    bucket: str
    region: str
    min_goodput_percent: float
    retention_days: int
    channels: tuple[str, ...] = ()
    prefix: str = ""
    archive_days: int = DEFAULT_ARCHIVE_DAYS
    totals_days: int = DEFAULT_TOTALS_DAYS

    @property
    def project_path(self) -> str:
        return f"projects/{self.project}"


def topic(target: Target) -> Any:
    """It has no schema, which would refuse a log sink's JSON."""
    return Topic.pb()(name=f"{target.project_path}/topics/{target.name}")


def subscription(target: Target) -> Any:
    return Subscription.pb()(
        name=f"{target.project_path}/subscriptions/{target.name}",
        topic=topic(target).name,
        ack_deadline_seconds=60,
        # With acknowledged messages kept, a seek can rebuild the accounts.
        message_retention_duration={"seconds": target.retention_days * 86_400},
        retain_acked_messages=True,
        # A policy without a time means never.
        expiration_policy={},
    )


def bucket(target: Target) -> dict[str, Any]:
    return {
        "name": target.bucket,
        "location": target.region,
        "iamConfiguration": {
            "uniformBucketLevelAccess": {"enabled": True},
            "publicAccessPrevention": "enforced",
        },
        # Snapshots are replaced each minute, and each old copy would be billed for a week.
        "softDeletePolicy": {"retentionDurationSeconds": 0},
        "lifecycle": {
            "rule": [
                {
                    "action": {"type": "Delete"},
                    "condition": {"age": days, "matchesPrefix": [prefix]},
                }
                for prefix, days in retention_days(target).items()
                if days
            ]
        },
    }


def retention_days(target: Target) -> dict[str, int]:
    """By the full prefix of the objects."""
    lead = f"{target.prefix}/" if target.prefix else ""
    return {lead + layout.ARCHIVE: target.archive_days, lead + layout.TOTALS: target.totals_days}


def metric_descriptors() -> list[Any]:
    return [
        MetricDescriptor(
            type=metric.type,
            metric_kind="GAUGE",
            value_type="INT64" if metric.value_type is int else "DOUBLE",
            unit=metric.unit,
            labels=[{"key": key} for key in metric.labels],
            display_name=f"goodstream {metric.name}",
            description=metric.description,
        )
        for metric in METRICS.values()
    ]
