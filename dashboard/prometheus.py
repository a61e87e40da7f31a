"""What `/metrics` says of a bucket. See docs/prometheus.md."""

from collections.abc import Iterable, Iterator

from goodstream.analysis import metrics
from goodstream.analysis.metrics import Value
from goodstream.dashboard.exposition import Exposition
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.health import is_stale
from goodstream.storage.results import Results

# A job this far behind the heartbeat has stopped ticking. Its windows cover hours long past,
# and would be most of the series of a bucket that keeps every job.
_WINDOWS_KEPT_SECONDS = 86_400


def scrape(results: Results, now_seconds: float) -> bytes:
    """Raises BucketError if the bucket cannot be read, so that the scrape fails."""
    exposition = Exposition()

    def add(group: str, subject: str, as_of: float, values: Iterable[Value]) -> None:
        age = Value(metrics.AGES[group], (), round(max(now_seconds - as_of, 0), 3))
        exposition.add([age, *values], metrics.SUBJECT_LABELS[group], subject)

    damaged: dict[str, list[str]] = {group: [] for group in metrics.AGES}
    if health := results.tolerant(damaged["pipeline"].append).health():
        stale = Value(metrics.STALE, (), is_stale(health, now_seconds))
        add("pipeline", health.subscription, health.as_of, [stale, *metrics.health_values(health)])
    for job in results.tolerant(damaged["job"].append).jobs(lambda: now_seconds):
        if health and health.as_of - job.as_of > _WINDOWS_KEPT_SECONDS:
            job.windows.clear()
        add("job", job.job, job.as_of, _job_values(job))
    for suite in results.tolerant(damaged["suite"].append).suites():
        add("suite", suite.flavor, suite.as_of, metrics.suite_values(suite))
    for group, problems in damaged.items():
        exposition.add([Value(metrics.DAMAGED, (), len(problems))], "kind", group)
    return exposition.text()


def _job_values(job: JobSnapshot) -> Iterator[Value]:
    life = job.cumulative
    keys = life.badput_seconds, life.custom_badput_seconds, life.failure_seconds
    yield Value(metrics.JOB_STALE, (), job.stale)
    yield from metrics.job_values(job, *map(sorted, keys))
