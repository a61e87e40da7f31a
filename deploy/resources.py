"""The topic, the subscription and the bucket."""

from dataclasses import dataclass
from typing import Any

from google.pubsub_v1 import Subscription, Topic

from goodstream.protos.limits import DEFAULT_ARCHIVE_DAYS, DEFAULT_TOTALS_DAYS
from goodstream.storage import layout
from goodstream.storage.retention import EXPIRING, EXPIRY_DAYS

DEFAULT_NAME = "goodstream"
# What the pipeline writes again and again.
_REWRITTEN = (
    layout.JOBS,
    layout.LEDGERS,
    layout.SUITES,
    layout.TOTALS,
    layout.HEALTH,
    layout.ALLOCATIONS,
)


@dataclass(frozen=True)
class Target:
    """What differs from one deployment to the next.

    Attributes:
        name: Of both the topic and the subscription.
        bucket: Its bare name.
        prefix: What the pipeline writes under. It is empty, or ends in a slash.
        archive_days: Zero is for ever, as for `totals_days`.
        channels: Notification channels, by their full paths.
        is_versioned: The bucket keeps each object that is replaced.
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
    is_versioned: bool = False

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
        "lifecycle": {"rule": _lifecycle_rules(target)},
    }


def _lifecycle_rules(target: Target) -> list[dict[str, Any]]:
    ages = {layout.ARCHIVE: target.archive_days, layout.TOTALS: target.totals_days}
    ages[layout.ALLOCATIONS] = target.totals_days
    conditions: list[dict[str, Any]] = [
        {"age": days, "matchesPrefix": [target.prefix + folder]}
        for folder, days in (ages | dict.fromkeys(EXPIRING, EXPIRY_DAYS)).items()
        if days
    ]
    if target.is_versioned:
        prefixes = [target.prefix + name for name in _REWRITTEN]
        conditions.append({"daysSinceNoncurrentTime": 1, "matchesPrefix": prefixes})
    return [{"action": {"type": "Delete"}, "condition": each} for each in conditions]
