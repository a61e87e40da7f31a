"""Every resource in order, and one pass that brings them all about."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from goodstream.deploy import resources
from goodstream.deploy.cloud_monitoring import alert_policies, dashboards, metric_descriptors
from goodstream.deploy.provision import transport
from goodstream.deploy.provision.clients import Clients
from goodstream.deploy.provision.monitoring import MonitoringSteps
from goodstream.deploy.provision.steps import STORAGE, Step, explained
from goodstream.deploy.provision.stored import chosen_target, stored_fields
from goodstream.deploy.resources import Target


class Resource(NamedTuple):
    kind: str
    name: str
    # One of Google's protobuf messages, or for the bucket its JSON.
    definition: Any


def all_resources(target: Target) -> list[Resource]:
    """Needs neither credentials nor a network."""
    topic, subscription = resources.topic(target), resources.subscription(target)
    return [
        Resource("topic", topic.name, topic),
        Resource("subscription", subscription.name, subscription),
        Resource("bucket", f"gs://{target.bucket}", resources.bucket(target)),
        *(Resource("metric", each.type, each) for each in metric_descriptors()),
        *(Resource("dashboard", each.display_name, each) for each in dashboards(target)),
        *(Resource("alert", each.display_name, each) for each in alert_policies(target)),
    ]


class Plan:
    """All is read when it is made, so a conflict changes nothing.

    Attributes:
        target: The defaults, then what is stored, then the flags.
        has_channels: Whether any alert reaches anyone.
    """

    def __init__(
        self,
        defaults: Target,
        given: Mapping[str, Any],
        delete_older: bool,
        soft_delete: str | None,
    ) -> None:
        """`given` has the fields of `Target` that flags set. Raises ProvisionError."""
        with explained("connect"):
            clients = Clients(defaults.project)
        monitoring = MonitoringSteps(clients, defaults.project_path)
        path = resources.subscription(defaults).name
        with explained(f"read the subscription {path!r}"):
            subscription = transport.find_subscription(clients, path)
        with explained("list the alerts"):
            policies = monitoring.policies
        with explained(f"read the bucket 'gs://{defaults.bucket}'"):
            bucket = clients.storage.lookup_bucket(defaults.bucket, **STORAGE)
            stored = stored_fields(defaults, subscription, bucket, policies)
        self.target = chosen_target(defaults, stored, given, delete_older)
        self.has_channels = bool(defaults.channels or monitoring.channels)
        planners: dict[str, Callable[[Any], Step]] = {
            "topic": partial(transport.topic_step, clients),
            "subscription": partial(transport.subscription_step, clients, subscription),
            "bucket": partial(transport.bucket_step, clients, bucket, self.target, soft_delete),
            "metric": monitoring.descriptor,
            "dashboard": monitoring.dashboard,
            "alert": monitoring.alert_policy,
        }
        self._steps = []
        for resource in all_resources(self.target):
            with explained(f"provision the {resource.kind} {resource.name!r}"):
                self._steps.append((resource, planners[resource.kind](resource.definition)))

    def apply(self) -> Iterator[tuple[Resource, Step]]:
        """Yields each step once it is done."""
        for resource, step in self._steps:
            if step.apply is not None:
                with explained(f"provision the {resource.kind} {resource.name!r}"):
                    step.apply()
            yield resource, step
