"""Steps for metric descriptors, dashboards and alert policies."""

import re
from copy import deepcopy
from functools import cached_property
from typing import Any

from google.cloud.monitoring_dashboard_v1 import Dashboard
from google.cloud.monitoring_v3 import AlertPolicy

from goodstream.analysis.metrics import PREFIX
from goodstream.deploy.provision.clients import Clients
from goodstream.deploy.provision.steps import ONCE, REPEATABLE, ProvisionError, Step, drifted_fields


class MonitoringSteps:
    """Lists each kind of resource once."""

    def __init__(self, clients: Clients, project_path: str) -> None:
        self._clients = clients
        self._project_path = project_path

    def descriptor(self, wanted: Any) -> Step:
        def put() -> None:
            self._clients.metrics.create_metric_descriptor(
                name=self._project_path, metric_descriptor=wanted, **REPEATABLE
            )

        if (found := self._descriptors.get(wanted.type)) is None:
            return Step(put)
        drifted = set(drifted_fields(wanted, found))
        if fixed := sorted(drifted & {"metric_kind", "value_type"}):
            raise ProvisionError(
                f"it exists with a different {' and '.join(fixed)}. Delete it, with its points"
            )
        # Labels come back in any order, and none can be removed.
        if {label.key for label in wanted.labels} <= {label.key for label in found.labels}:
            drifted.discard("labels")
        return Step(put, sorted(drifted)) if drifted else Step()

    def dashboard(self, wanted: Any) -> Step:
        client = self._clients.dashboards
        found = _ours(wanted, self._dashboards, "labels")
        if found is None:
            request = {"parent": self._project_path, "dashboard": Dashboard.wrap(wanted)}
            return Step(lambda: client.create_dashboard(request, **ONCE))
        if not (drifted := drifted_fields(wanted, found)):
            return Step()
        updated = deepcopy(wanted)
        updated.MergeFrom(Dashboard.pb()(name=found.name, etag=found.etag, labels=found.labels))
        request = {"dashboard": Dashboard.wrap(updated)}
        return Step(lambda: client.update_dashboard(request, **ONCE), drifted)

    def alert_policy(self, wanted: Any) -> Step:
        """Whether a policy is on, and whom else it notifies, is for its users to say."""
        client, policy = self._clients.alerts, deepcopy(wanted)
        watched = (None, subscription_of(wanted))
        listed = [each for each in self.policies if subscription_of(each) in watched]
        found = _ours(wanted, listed, "user_labels")
        if found is None:
            policy.enabled.value = True
            policy.notification_channels[:] = _each_once(
                *self.channels, *wanted.notification_channels
            )
            request = {"name": self._project_path, "alert_policy": AlertPolicy.wrap(policy)}
            return Step(lambda: client.create_alert_policy(request, **ONCE))
        policy.notification_channels[:] = _each_once(
            *found.notification_channels, *wanted.notification_channels
        )
        if not (drifted := drifted_fields(policy, found)):
            return Step()
        policy.name = found.name
        if found.conditions:
            # Without its name it would be a new condition.
            policy.conditions[0].name = found.conditions[0].name
        request = {"alert_policy": AlertPolicy.wrap(policy), "update_mask": {"paths": drifted}}
        return Step(lambda: client.update_alert_policy(request, **REPEATABLE), drifted)

    @cached_property
    def _descriptors(self) -> dict[str, Any]:
        request = {"name": self._project_path, "filter": f'metric.type = starts_with("{PREFIX}")'}
        listed = self._clients.metrics.list_metric_descriptors(request, **REPEATABLE)
        return {each.type: each for each in listed}

    @cached_property
    def _dashboards(self) -> list[Any]:
        listed = self._clients.dashboards.list_dashboards(parent=self._project_path, **REPEATABLE)
        return [Dashboard.pb(each) for each in listed]

    @cached_property
    def policies(self) -> list[Any]:
        """Those with our label."""
        listed = self._clients.alerts.list_alert_policies(name=self._project_path, **REPEATABLE)
        return [AlertPolicy.pb(each) for each in listed if "goodstream" in each.user_labels]

    @property
    def channels(self) -> list[str]:
        """All that those notify. A new policy does so too."""
        return [path for policy in self.policies for path in policy.notification_channels]


def query_of(policy: Any) -> str:
    return "".join(x.condition_prometheus_query_language.query for x in policy.conditions[:1])


def subscription_of(policy: Any) -> str | None:
    """The one whose pipeline it watches, if it watches any."""
    found = re.search(r'\bjob="([^"]+)"', query_of(policy))
    return found[1] if found else None


def _each_once(*channels: str) -> list[str]:
    """The service may spell a channel's project by its number."""
    by_number: dict[str, str] = {}
    for path in channels:
        by_number.setdefault(path.rpartition("/")[2], path)
    return list(by_number.values())


def _ours(wanted: Any, listed: list[Any], label_field: str) -> Any:
    """Found by its label, which survives renaming. Someone's copy can have the label too."""
    labels = dict(getattr(wanted, label_field)).items()
    labelled = [each for each in listed if labels <= dict(getattr(each, label_field)).items()]
    named = [each for each in labelled if each.display_name == wanted.display_name]
    if len(labelled) > 1 and not named:
        titles = ", ".join(repr(each.display_name) for each in labelled)
        raise ProvisionError(f"{titles} all have its label. Give one of them that name")
    return next(iter(named or labelled), None)
