"""Steps for the topic, the subscription and the bucket."""

from collections.abc import Iterable
from typing import Any

from google.api_core.exceptions import NotFound
from google.cloud.storage.retry import DEFAULT_RETRY
from google.pubsub_v1 import Subscription, Topic

from goodstream.deploy.provision.clients import Clients
from goodstream.deploy.provision.steps import REPEATABLE, ProvisionError, Step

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
_STORAGE = {**REPEATABLE, "retry": DEFAULT_RETRY.with_timeout(REPEATABLE["timeout"])}


def topic_step(clients: Clients, wanted: Any) -> Step:
    try:
        clients.topics.get_topic(topic=wanted.name, **REPEATABLE)
    except NotFound:
        return Step(lambda: clients.topics.create_topic(Topic.wrap(wanted), **REPEATABLE))
    return Step()


def subscription_step(clients: Clients, wanted: Any) -> Step:
    client, wrapped = clients.subscriptions, Subscription.wrap(wanted)
    try:
        found = Subscription.pb(client.get_subscription(subscription=wanted.name, **REPEATABLE))
    except NotFound:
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


def bucket_step(clients: Clients, prefixes: Iterable[str], wanted: dict[str, Any]) -> Step:
    """A bucket that exists may hold other things, so only our prefixes' retention is set."""
    rules = wanted["lifecycle"]["rule"]
    if found := clients.storage.lookup_bucket(wanted["name"], **_STORAGE):
        present = [dict(rule) for rule in found.lifecycle_rules]
        alone = [[prefix] for prefix in prefixes]
        ours = [
            rule
            for rule in present
            if rule["action"]["type"] == "Delete"
            and rule["condition"].get("matchesPrefix") in alone
        ]
        if ours == rules:
            return Step()
        found.lifecycle_rules = [*(rule for rule in present if rule not in ours), *rules]
        return Step(
            lambda: found.patch(if_metageneration_match=found.metageneration, **_STORAGE),
            ["lifecycle"],
        )
    bucket, access = clients.storage.bucket(wanted["name"]), wanted["iamConfiguration"]
    uniform = access["uniformBucketLevelAccess"]["enabled"]
    bucket.iam_configuration.uniform_bucket_level_access_enabled = uniform
    bucket.iam_configuration.public_access_prevention = access["publicAccessPrevention"]
    bucket.lifecycle_rules = rules
    retention_seconds = wanted["softDeletePolicy"]["retentionDurationSeconds"]
    bucket.soft_delete_policy.retention_duration_seconds = retention_seconds
    return Step(
        lambda: clients.storage.create_bucket(bucket, location=wanted["location"], **_STORAGE)
    )
