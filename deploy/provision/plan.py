"""Every resource in order, and one pass that brings them all about."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from goodstream.deploy import resources
from goodstream.deploy.alerts import alert_policies
from goodstream.deploy.dashboards import dashboards
from goodstream.deploy.provision import transport
from goodstream.deploy.provision.clients import connect
from goodstream.deploy.provision.monitoring import MonitoringSteps
from goodstream.deploy.provision.steps import Step, explained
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
        *(Resource("metric", each.type, each) for each in resources.metric_descriptors()),
        *(Resource("dashboard", each.display_name, each) for each in dashboards()),
        *(Resource("alert", each.display_name, each) for each in alert_policies(target)),
    ]


def converge(target: Target) -> Iterator[tuple[Resource, Step]]:
    """Yields each step once it is done. All is read first, so a conflict changes nothing."""
    with explained("connect"):
        clients = connect(target.project)
    monitoring = MonitoringSteps(clients, target.project_path)
    planners: dict[str, Callable[[Any], Step]] = {
        "topic": partial(transport.topic_step, clients),
        "subscription": partial(transport.subscription_step, clients),
        "bucket": partial(transport.bucket_step, clients, resources.retention_days(target)),
        "metric": monitoring.descriptor,
        "dashboard": monitoring.dashboard,
        "alert": monitoring.alert_policy,
    }
    steps = []
    for resource in all_resources(target):
        with explained(f"provision the {resource.kind} {resource.name!r}"):
            steps.append((resource, planners[resource.kind](resource.definition)))
    for resource, step in steps:
        if step.apply is not None:
            with explained(f"provision the {resource.kind} {resource.name!r}"):
                step.apply()
        yield resource, step
