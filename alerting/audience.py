"""Which jobs a chat hears of, and what it is told of each beside the news."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from goodstream.alerting.chat import Notification, literal
from goodstream.protos.snapshot_pb2 import JobSnapshot


@dataclass
class Audience:
    """Attributes:

    labels: a job must have all of these.
    dashboard_url: where the readers find the dashboard. Empty for no links.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    dashboard_url: str = ""

    def hears_of(self, job: JobSnapshot) -> bool:
        return all(job.settings.labels.get(key) == value for key, value in self.labels.items())

    def addressed(self, notification: Notification, job: JobSnapshot) -> Notification:
        labels = ", ".join(f"{key}={value}" for key, value in sorted(job.settings.labels.items()))
        parts = notification.details, labels and f"Labels: {literal(labels)}.", self._url(job)
        return replace(notification, details=" ".join(filter(None, parts)))

    def fields(self, job: JobSnapshot) -> dict[str, object]:
        return {
            "job": job.job,
            "state": job.state,
            "chips": job.settings.chips or None,
            "labels": dict(job.settings.labels),
            "url": self._url(job) or None,
        }

    def _url(self, job: JobSnapshot) -> str:
        base = self.dashboard_url.rstrip("/")
        return base and f"{base}/job?{urlencode({'name': job.job})}"
