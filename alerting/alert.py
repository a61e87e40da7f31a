"""What defines an alert, and what its test gets to see. `conditions.py` has the table of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from goodstream.alerting.chat import Notification, literal
from goodstream.analysis.promql import Dialect
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.watch_memory import Incident

_NEVER_OPENED = Incident()


class Observation(NamedTuple):
    """What one poll of the bucket found, of one job or of the pipeline."""

    now: float
    # The --min-goodput in force.
    min_goodput: float
    # When this webhook was first watched for, and when this process began to.
    first_started_at: float
    started_at: float
    # The last heartbeat that could be read. Before the first, it is empty.
    health: Health
    # The watcher has just started, and the pipeline's first heartbeat may be on its way.
    awaits_heartbeat: bool
    # Why the bucket cannot be read, if that has lasted.
    bucket_error: str | None
    # Empty for the pipeline.
    job: JobSnapshot
    # Of this job or of the pipeline, by the alert's key.
    incidents: Mapping[str, Incident]

    @property
    def as_of(self) -> float:
        return self.job.as_of or self.now

    def incident(self, key: str) -> Incident:
        return self.incidents.get(key, _NEVER_OPENED)


class Rule(NamedTuple):
    """An alert as Prometheus or Cloud Monitoring evaluates it."""

    query: str
    wait_minutes: int
    advice: str
    # The label that tells one of its incidents from another, if it can have several.
    label: str | None


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A new one needs the fields up to `wait_minutes`.

    Attributes:
        key: Stored in the watcher's memory and on the policy, so it must never change.
        group: What it is about, as in the names of metrics.
        advice: What it means and what to do. `{min_goodput}` stands for the level.
        test: Whether it holds, or None if that cannot be told now. Without one, no chat hears.
        query: The same test in PromQL, given the level of goodput.
        wait_minutes: How long it must hold before it opens.
        needs_scrape: Only `/metrics` has its figures, so Cloud Monitoring gets no policy.

    The rest are for the chat, which has whole snapshots to go by:
        wait_seconds: In place of `wait_minutes`.
        clear_seconds: How long it must not hold before it closes.
        began_at: When its incident began. A later time than the open one's makes a new incident.
        inhibits: Unless its test says no, the later alerts of its group are not tested.
        opening: In place of the title and the advice.
        closing: In place of the title. If it gives None, the alert closes without a message.
    """

    key: str
    title: str
    severity: Literal["WARNING", "ERROR", "CRITICAL"]
    group: Literal["job", "pipeline", "bucket"]
    advice: str
    test: Callable[[Observation], bool | None] | None
    query: Callable[[Dialect, float], str]
    wait_minutes: int
    needs_scrape: bool = False
    wait_seconds: Callable[[Observation], float] | None = None
    clear_seconds: float = 0
    began_at: Callable[[Observation], float | None] = lambda _: None
    inhibits: bool = False
    opening: Callable[[Observation], Notification] | None = None
    closing: Callable[[Observation], Notification | None] | None = None

    def rule(self, dialect: Dialect, min_goodput: float) -> Rule:
        query, label = self.query(dialect, min_goodput), dialect.subject(self.group)
        least_minutes = dialect.first_point_minutes if query.startswith("absent(") else 0
        return Rule(
            query,
            max(self.wait_minutes, least_minutes),
            self._advice(min_goodput),
            label if f"by ({label})" in query else None,
        )

    def opened(self, seen: Observation) -> Notification:
        if self.opening:
            return self.opening(seen)
        return Notification(f"{self._headline(seen)}.", self._advice(seen.min_goodput))

    def closed(self, seen: Observation) -> Notification | None:
        if self.closing:
            return self.closing(seen)
        return Notification(f"{self._headline(seen)} is resolved.")

    def _headline(self, seen: Observation) -> str:
        return f"{literal(seen.job.job) if self.group == 'job' else 'goodstream'}: {self.title}"

    def _advice(self, min_goodput: float) -> str:
        return self.advice.replace("{min_goodput}", f"{min_goodput:g}")
