"""What an earlier `provision` set. It holds until a flag says otherwise."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from google.api_core.exceptions import Forbidden

from goodstream.deploy.provision.monitoring import query_of
from goodstream.deploy.provision.steps import STORAGE, ProvisionError
from goodstream.deploy.provision.transport import ages_in
from goodstream.deploy.resources import Target
from goodstream.storage import layout
from goodstream.storage.retention import CONSENT, is_shorter, shortening

# By field of `Target`: its flag, and what it keeps.
_RETENTIONS = {
    "archive_days": ("--archive-days", "events"),
    "totals_days": ("--totals-days", "hourly totals"),
    "retention_days": ("--retention-days", "messages"),
}


def stored_fields(
    target: Target, subscription: Any, bucket: Any, policies: list[Any]
) -> dict[str, Any]:
    """The fields of `Target` that those resources tell. One that does not exist is None."""
    stored: dict[str, Any] = {}
    # Without that, someone else made the subscription.
    if subscription is not None and subscription.retain_acked_messages:
        seconds = subscription.message_retention_duration.seconds
        stored["retention_days"] = math.ceil(seconds / 86_400)
    for policy in policies:
        level = re.search(r"\) < (\d+(?:\.\d+)?(?:e-\d+)?)", query_of(policy))
        if level and policy.user_labels["goodstream"] == "low-goodput":
            stored.setdefault("min_goodput_percent", float(level[1]))
    if bucket is not None:
        ages = ages_in(bucket)
        for field, folder in ("archive_days", layout.ARCHIVE), ("totals_days", layout.TOTALS):
            prefix = target.prefix + folder
            # No rule means for ever, unless the bucket is new to goodstream.
            if prefix in ages or subscription is not None or _may_have_objects(bucket, prefix):
                stored[field] = ages.get(prefix, 0)
        stored["is_versioned"] = bool(bucket.versioning_enabled)
    return stored


def chosen_target(
    defaults: Target, stored: Mapping[str, Any], given: Mapping[str, Any], delete_older: bool
) -> Target:
    losses = [
        shortening(flag, what, given[field], stored[field])
        for field, (flag, what) in _RETENTIONS.items()
        if field in given and field in stored and is_shorter(given[field], stored[field])
    ]
    if losses and not delete_older:
        raise ProvisionError(f"{'; '.join(losses)}. {CONSENT}")
    return replace(defaults, **{**stored, **given})


def _may_have_objects(bucket: Any, prefix: str) -> bool:
    try:
        return bool(list(bucket.list_blobs(prefix=prefix, max_results=1, **STORAGE)))
    except Forbidden:
        return True
