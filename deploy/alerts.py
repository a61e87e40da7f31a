"""The alert policies. docs/provision.md says when each opens and closes."""

from typing import Any

from google.cloud.monitoring_v3 import AlertPolicy

from goodstream.deploy.promql import series
from goodstream.deploy.resources import Target
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.results.metrics import WHOLE_LIFE

# A point is a grace period old when it is written, and the next is a tick away.
_RECENT = "10m"


def alert_policies(target: Target) -> list[Any]:
    lag = series("pipeline/lag_seconds", job=target.name)
    pipeline_alive = f"min_over_time({lag}[{_RECENT}]) <= {MAX_LAG_SECONDS}"
    running = series("job/state", state=("starting", "training", "stalled"))
    policies = [
        _policy(
            "job-down",
            "job down or stalled",
            "ERROR",
            # One series a job, so that going from stalled to down does not restart the wait.
            f"{_newest('job/state', state=('stalled', 'down', 'failed'))} == 1",
            "The job is stalled, down or failed. `goodstream status JOB` shows since when.",
            wait_minutes=5,
        ),
        _policy(
            "low-goodput",
            "low 1h goodput",
            "WARNING",
            f"({_hourly_goodput()}) < {target.min_goodput_percent:g}"
            # Starting up takes much of any job's first hour.
            f" and {_newest('job/elapsed_seconds', window=WHOLE_LIFE)} >= 3600"
            f" unless {_newest('job/state', state='finished')} == 1",
            f"The job was under {target.min_goodput_percent:g}% productive "
            "in the last hour. `goodstream status JOB` shows where the time went.",
            wait_minutes=10,
        ),
        _policy(
            "job-unreported",
            "job unreported",
            "WARNING",
            f"(max by (job) (last_over_time({running}[12h])) == 1"
            f" unless {_newest('job/state')})"
            # Otherwise a silent pipeline would open an incident for each job.
            f" and on () {pipeline_alive}",
            "The job's figures stopped while it was running, so no other alert covers it. "
            "Look at the rejects in `goodstream status` and the pipeline's log.",
            wait_minutes=10,
        ),
        _policy(
            "rejects",
            "rejects",
            "WARNING",
            f"{_newest('pipeline/seconds_since_last_reject', job=target.name)} < 900",
            "The pipeline could not use some of its input. `goodstream status` shows the causes.",
            wait_minutes=0,
        ),
        _policy(
            "pipeline-silent",
            "pipeline silent",
            "CRITICAL",
            # Unlike an absence condition, this needs no first point and never times out.
            f"absent({pipeline_alive})",
            "The pipeline is stopped, far behind or unable to write metrics. "
            "No job is being watched.",
            wait_minutes=0,
        ),
    ]
    for policy in policies:
        policy.notification_channels.extend(target.channels)
    return policies


def _newest(metric: str, **labels: str | tuple[str, ...]) -> str:
    """By job. Empty soon after a series stops, so no alert rests on an old point."""
    return f"max by (job) (last_over_time({series(metric, **labels)}[{_RECENT}]))"


def _hourly_goodput() -> str:
    """A job that has no 1h window is judged by the growth of its whole life's totals."""
    productive, elapsed = (
        f"delta({series(metric, window=WHOLE_LIFE)}[1h])"
        for metric in ("job/productive_seconds", "job/elapsed_seconds")
    )
    own = _newest("job/goodput_percent", window="1h")
    return f"{own} or max by (job) (100 * {productive} / {elapsed})"


def _policy(key: str, title: str, severity: str, query: str, advice: str, wait_minutes: int) -> Any:
    condition = {
        "query": query,
        "duration": {"seconds": 60 * wait_minutes} if wait_minutes else None,
        "evaluation_interval": {"seconds": 60},
        # Descriptors are created asynchronously.
        "disable_metric_validation": True,
    }
    # The subject is plain text. In the content, a job's name would be read as Markdown.
    about = ": ${metric_or_resource.label.job}" if "by (job)" in query else ""
    return AlertPolicy.pb()(
        display_name=f"goodstream: {title}",
        user_labels={"goodstream": key},
        severity=severity,
        combiner="OR",
        conditions=[{"display_name": title, "condition_prometheus_query_language": condition}],
        documentation={
            "content": advice,
            "mime_type": "text/markdown",
            "subject": f"goodstream: {title}{about}",
        },
    )
