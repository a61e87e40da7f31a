"""Steps for the topic, the subscription and the bucket."""

from typing import Any

from google.api_core.exceptions import NotFound
from google.pubsub_v1 import Subscription, Topic

from goodstream.common.formatting import format_duration
from goodstream.deploy.provision.clients import Clients
from goodstream.deploy.provision.steps import REPEATABLE, STORAGE, ProvisionError, Step
from goodstream.deploy.resources import Target
from goodstream.storage import layout

# Those that the definition leaves unset are settings that Dataflow does not support.
_UPDATED = (
    "ack_deadline_seconds",
    "message_retention_duration",
    "retain_acked_messages",
    "expiration_policy",
    "dead_letter_policy",
    "retry_policy",
    "enable_exactly_once_delivery",
)
# These cannot be changed, or mean that the subscription serves something else.
_FIXED = (
    "topic",
    "filter",
    "enable_message_ordering",
    "detached",
    "bigquery_config",
    "cloud_storage_config",
)
# On a bucket whose owner has chosen to keep soft delete on.
_SOFT_DELETE_LABEL = "goodstream-soft-delete"


def topic_step(clients: Clients, wanted: Any) -> Step:
    try:
        clients.topics.get_topic(topic=wanted.name, **REPEATABLE)
    except NotFound:
        return Step(lambda: clients.topics.create_topic(Topic.wrap(wanted), **REPEATABLE))
    return Step()


def find_subscription(clients: Clients, path: str) -> Any:
    try:
        return Subscription.pb(
            clients.subscriptions.get_subscription(subscription=path, **REPEATABLE)
        )
    except NotFound:
        return None


def subscription_step(clients: Clients, found: Any, wanted: Any) -> Step:
    client, wrapped = clients.subscriptions, Subscription.wrap(wanted)
    if found is None:
        return Step(lambda: client.create_subscription(wrapped, **REPEATABLE))

    def differing(fields: tuple[str, ...]) -> list[str]:
        return [field for field in fields if getattr(found, field) != getattr(wanted, field)]

    if fixed := differing(_FIXED) + ["push_config"] * bool(found.push_config.push_endpoint):
        raise ProvisionError(
            f"it exists with a different {' and '.join(fixed)}. Delete it, or choose another --name"
        )
    if not (drifted := differing(_UPDATED)):
        return Step()
    request = {"subscription": wrapped, "update_mask": {"paths": drifted}}
    return Step(lambda: client.update_subscription(request, **REPEATABLE), drifted)


def bucket_step(
    clients: Clients, found: Any, target: Target, soft_delete: str | None, wanted: dict[str, Any]
) -> Step:
    """A bucket that exists may hold other things, so only rules for our prefixes are set."""
    if found is None:
        return _new_bucket_step(clients, wanted)
    drifted = _set_lifecycle(found, target, wanted["lifecycle"]["rule"])
    drifted += _set_soft_delete(found, soft_delete)
    if not drifted:
        return Step()
    return Step(
        lambda: found.patch(if_metageneration_match=found.metageneration, **STORAGE), drifted
    )


def ages_in(bucket: Any) -> dict[str, int]:
    """By prefix, the days after which a rule of its own deletes an object."""
    found = filter(None, map(_prefix_and_age, bucket.lifecycle_rules))
    return dict(sorted(found, reverse=True))


def _prefix_and_age(rule: Any) -> tuple[str, int] | None:
    match dict(rule):
        case {
            "action": {"type": "Delete"},
            "condition": {"age": days, "matchesPrefix": [prefix], **others},
        } if not others:
            return prefix, days
    return None


def _set_lifecycle(bucket: Any, target: Target, wanted: list[dict[str, Any]]) -> list[str]:
    """Flags say how long history is kept. For the rest, an age that someone has chosen stays."""
    history = [target.prefix + each for each in (layout.ARCHIVE, layout.TOTALS, layout.ALLOCATIONS)]
    chosen = ages_in(bucket).keys() - history

    def prefix_of(rule: Any) -> str | None:
        return found[0] if (found := _prefix_and_age(rule)) else None

    present = [dict(rule) for rule in bucket.lifecycle_rules]
    rules = [rule for rule in present if rule in wanted or prefix_of(rule) not in history]
    rules += [rule for rule in wanted if rule not in present and prefix_of(rule) not in chosen]
    if rules == present:
        return []
    bucket.lifecycle_rules = rules
    return ["lifecycle"]


def _set_soft_delete(bucket: Any, choice: str | None) -> list[str]:
    """It is for the whole bucket, so it may be what protects someone's other objects."""
    seconds = bucket.soft_delete_policy.retention_duration_seconds
    if not seconds:
        return []
    if choice == "off":
        bucket.soft_delete_policy.retention_duration_seconds = 0
        return ["softDeletePolicy"]
    if _SOFT_DELETE_LABEL in bucket.labels:
        return []
    if choice == "keep":
        bucket.labels = {**bucket.labels, _SOFT_DELETE_LABEL: "keep"}
        return ["labels"]
    raise ProvisionError(
        f"soft delete is on, so what each tick replaces would be billed for "
        f"{format_duration(seconds)}. Give --soft-delete off, which goes for the whole bucket, "
        "or --soft-delete keep"
    )


def _new_bucket_step(clients: Clients, wanted: dict[str, Any]) -> Step:
    bucket, access = clients.storage.bucket(wanted["name"]), wanted["iamConfiguration"]
    uniform = access["uniformBucketLevelAccess"]["enabled"]
    bucket.iam_configuration.uniform_bucket_level_access_enabled = uniform
    bucket.iam_configuration.public_access_prevention = access["publicAccessPrevention"]
    bucket.lifecycle_rules = wanted["lifecycle"]["rule"]
    retention_seconds = wanted["softDeletePolicy"]["retentionDurationSeconds"]
    bucket.soft_delete_policy.retention_duration_seconds = retention_seconds
    return Step(
        lambda: clients.storage.create_bucket(bucket, location=wanted["location"], **STORAGE)
    )
