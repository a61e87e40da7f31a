"""Google's clients, for Google Cloud or for plain-text servers that stand in for it."""

import os
from typing import Any

from google.cloud import monitoring_dashboard_v1, monitoring_v3, pubsub_v1, storage

from goodstream.deploy.provision.steps import ProvisionError
from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE
from goodstream.pipeline.sinks import time_series

_HOST_VARIABLES = ("PUBSUB_EMULATOR_HOST", "STORAGE_EMULATOR_HOST", MONITORING_HOST_VARIABLE)


class Clients:
    def __init__(self, project: str) -> None:
        emulated = [name for name in _HOST_VARIABLES if os.environ.get(name)]
        if 0 < len(emulated) < len(_HOST_VARIABLES):
            # As in a shell that has the exports of `goodstream up`.
            raise ProvisionError(
                f"only some services would be on Google Cloud: unset {' and '.join(emulated)}"
            )
        host = os.environ.get(MONITORING_HOST_VARIABLE) or None
        self.topics: Any = pubsub_v1.PublisherClient()
        self.subscriptions: Any = pubsub_v1.SubscriberClient()
        self.storage = storage.Client(project=project)
        self.metrics = time_series.client(host)
        self.dashboards = time_series.client(host, monitoring_dashboard_v1.DashboardsServiceClient)
        self.alerts = time_series.client(host, monitoring_v3.AlertPolicyServiceClient)
