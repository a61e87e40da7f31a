"""The metrics as PromQL sees them, in Cloud Monitoring and in a Prometheus that scrapes them."""

import json
import re
from abc import ABC, abstractmethod

from goodstream.analysis.metrics import AGES, METRICS, RESOURCE_TYPE, STALE, SUBJECT_LABELS
from goodstream.protos.limits import MAX_LAG_SECONDS, PROBE_PREFIX

# A tuple of plain words matches any of them.
Match = str | tuple[str, ...]

# A point is a grace period old when it is written, and the next is a tick away.
_RECENT = "10m"
_SECONDS = {"m": 60, "h": 3_600}
_NO_PROBE = f'!~"{PROBE_PREFIX}.*"'


class Dialect(ABC):
    """A metric is a key of METRICS. Its subject is a job, a flavor or a pipeline."""

    # How long a new rule waits before it takes missing points for a fault.
    first_point_minutes: int

    @abstractmethod
    def subject(self, group: str) -> str:
        """The label that names it."""

    @abstractmethod
    def chosen(self, group: str) -> str:
        """A matcher for the subject that a dashboard's reader chose."""

    @abstractmethod
    def series(self, metric: str, *matchers: str, **labels: Match) -> str:
        """A selector."""

    @abstractmethod
    def current(self, metric: str, *matchers: str, **labels: Match) -> str:
        """Empty soon after the subject's ticks stop."""

    @abstractmethod
    def newest(self, metric: str, within: str = _RECENT, **labels: Match) -> str:
        """For alerts: by subject, and without the probe's jobs.

        It is empty `within` after the ticks stop, so that no alert rests on an old figure.
        """

    @abstractmethod
    def pipeline_alive(self) -> str:
        """Empty unless a timely heartbeat has come lately."""


class CloudMonitoring(Dialect):
    """Each tick writes a point, so a series stops with its ticks.

    A project can have several pipelines. Alerts watch the one that reads `subscription`.
    """

    first_point_minutes = 0

    def __init__(self, subscription: str) -> None:
        self._own_pipeline = f'job="{subscription}"'

    def subject(self, group: str) -> str:
        return "job"

    def chosen(self, group: str) -> str:
        return "${job}"

    def series(self, metric: str, *matchers: str, **labels: Match) -> str:
        domain, _, path = METRICS[metric].type.partition("/")
        name = ":".join(re.sub(r"\W", "_", part) for part in (domain, path))
        return _selector(name, matchers, {"monitored_resource": RESOURCE_TYPE, **labels})

    def current(self, metric: str, *matchers: str, **labels: Match) -> str:
        return self.series(metric, *matchers, **labels)

    def newest(self, metric: str, within: str = _RECENT, **labels: Match) -> str:
        is_job = METRICS[metric].group == "job"
        series = self.series(metric, f"job{_NO_PROBE}" if is_job else self._own_pipeline, **labels)
        return f"max by (job) (last_over_time({series}[{within}]))"

    def pipeline_alive(self) -> str:
        lag = self.series("pipeline/lag_seconds", self._own_pipeline)
        return f"min_over_time({lag}[{_RECENT}]) <= {MAX_LAG_SECONDS}"


class _Prometheus(Dialect):
    """Each scrape repeats the last snapshot, so only its age tells that the ticks have stopped."""

    first_point_minutes = 2

    def subject(self, group: str) -> str:
        return SUBJECT_LABELS[group]

    def chosen(self, group: str) -> str:
        return f'{self.subject(group)}="${self.subject(group)}"'

    def series(self, metric: str, *matchers: str, **labels: Match) -> str:
        return _selector(METRICS[metric].prometheus_name, matchers, labels)

    def current(self, metric: str, *matchers: str, **labels: Match) -> str:
        group = METRICS[metric].group
        series, age = self.series(metric, *matchers, **labels), AGES[group].prometheus_name
        return f"{series} and on ({self.subject(group)}) {age} < {_seconds(_RECENT)}"

    def newest(self, metric: str, within: str = _RECENT, **labels: Match) -> str:
        group = METRICS[metric].group
        subject, age = self.subject(group), AGES[group].prometheus_name
        matchers = [subject + _NO_PROBE] if group == "job" else []
        series = self.series(metric, *matchers, **labels)
        # Looking back keeps an alert open through a failed scrape.
        return (
            f"max by ({subject}) (last_over_time({series}[{_RECENT}])"
            f" and on ({subject}) last_over_time({age}[{_RECENT}]) < {_seconds(within)})"
        )

    def pipeline_alive(self) -> str:
        # A heartbeat is five minutes old before it counts as stale.
        return f"min_over_time({STALE.prometheus_name}[3m]) == 0"


PROMETHEUS: Dialect = _Prometheus()


def _selector(name: str, matchers: tuple[str, ...], labels: dict[str, Match]) -> str:
    terms = [
        f"{key}={json.dumps(value)}" if isinstance(value, str) else f'{key}=~"{"|".join(value)}"'
        for key, value in labels.items()
    ]
    return f"{name}{{{', '.join([*terms, *matchers])}}}" if terms or matchers else name


def _seconds(duration: str) -> int:
    return int(duration[:-1]) * _SECONDS[duration[-1]]
