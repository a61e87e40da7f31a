"""Opens and closes the alerts for a chat, as Prometheus and Cloud Monitoring do for their rules.

What is to be told follows from the newest snapshots and the memory, so nothing has to queue while
a webhook is down.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from goodstream.alerting.alert import Alert, Observation
from goodstream.alerting.chat import Notification
from goodstream.alerting.conditions import ALERTS
from goodstream.storage.watch_memory import PIPELINE, Incident


class Change(NamedTuple):
    """To be remembered once its notification has been told, or at once if it has none."""

    job: str
    key: str
    incident: Incident
    notification: Notification | None = None


class Engine:
    def __init__(self) -> None:
        # By job and key: the heartbeat's time when an alert that is not open yet began to hold.
        self._pending_since: dict[tuple[str, str], float] = {}

    def evaluate(self, observations: Iterable[Observation]) -> list[Change]:
        """Call it at every poll. A job gets one notification at a time, in the table's order."""
        pending_before, self._pending_since = self._pending_since, {}
        return [change for seen in observations for change in self._changes(seen, pending_before)]

    def _changes(
        self, seen: Observation, pending_before: dict[tuple[str, str], float]
    ) -> Iterator[Change]:
        job = seen.job.job
        for alert in ALERTS.values():
            if alert.test is None or (alert.group == "job") == (job == PIPELINE):
                continue
            holds, incident, change = alert.test(seen), seen.incident(alert.key), None
            if holds and (not incident.is_open or (alert.began_at(seen) or 0) > incident.began_at):
                since = pending_before.get((job, alert.key), seen.health.as_of)
                self._pending_since[job, alert.key] = since
                change = _open(alert, seen, seen.health.as_of - since)
            elif incident.is_open and holds is not None:
                change = _close(alert, seen, holds)
            if change and change.incident != incident:
                yield change
            if (change and change.notification) or (alert.inhibits and holds is not False):
                return


def _open(alert: Alert, seen: Observation, held_seconds: float) -> Change | None:
    wait_seconds = alert.wait_seconds(seen) if alert.wait_seconds else 60 * alert.wait_minutes
    if wait_seconds and held_seconds <= wait_seconds:
        return None
    began_at, closed_at = alert.began_at(seen) or seen.as_of, seen.incident(alert.key).closed_at
    incident = Incident(is_open=True, began_at=began_at, closed_at=closed_at)
    seen = seen._replace(incidents={**seen.incidents, alert.key: incident})
    # An incident that came and went between two polls is one notification.
    if alert.test and alert.test(seen) is False:
        incident = Incident(closed_at=seen.as_of)
    return Change(seen.job.job, alert.key, incident, alert.opened(seen))


def _close(alert: Alert, seen: Observation, holds: bool) -> Change:
    """Once it has not held for long enough. Until then, only `clear_since` changes."""
    incident = seen.incident(alert.key)
    since = None if holds else incident.clear_since or seen.as_of
    if since is None or seen.as_of - since < alert.clear_seconds:
        return Change(seen.job.job, alert.key, incident.model_copy(update={"clear_since": since}))
    return Change(seen.job.job, alert.key, Incident(closed_at=seen.as_of), alert.closed(seen))
