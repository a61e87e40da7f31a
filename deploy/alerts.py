"""The alerts, and their policies in Cloud Monitoring."""

from typing import Any, NamedTuple

from google.cloud.monitoring_v3 import AlertPolicy

from goodstream.accounting.states import OVER, State
from goodstream.analysis.metrics import WHOLE_LIFE
from goodstream.deploy.promql import CLOUD_MONITORING, Dialect
from goodstream.deploy.resources import Target
from goodstream.protos.limits import PROBE_PREFIX

_NOT_OVER = tuple(state.value for state in State if state not in OVER)


class Alert(NamedTuple):
    key: str
    title: str
    severity: str
    query: str
    advice: str
    wait_minutes: int


def alerts(dialect: Dialect, min_goodput_percent: float, *pipeline: str) -> list[Alert]:
    """`pipeline` has matchers for the pipeline to watch."""
    newest = dialect.newest
    real = f'{dialect.subject("job")}!~"{PROBE_PREFIX}.*"'
    running = newest("job/state", real, within="12h", state=("starting", "training", "stalled"))
    return [
        Alert(
            "job-down",
            "job down or stalled",
            "ERROR",
            # One series a job, so that going from stalled to down does not restart the wait.
            f"{newest('job/state', real, state=('stalled', 'down', 'failed'))} == 1",
            "The job is stalled, down or failed. `goodstream status JOB` shows since when.",
            wait_minutes=5,
        ),
        Alert(
            "low-goodput",
            "low 1h goodput",
            "WARNING",
            f"({_hourly_goodput(dialect)}) < {min_goodput_percent:g}"
            # Starting up takes much of any job's first hour.
            f" and {newest('job/elapsed_seconds', window=WHOLE_LIFE)} >= 3600"
            f" and {newest('job/state', state=_NOT_OVER)} == 1",
            f"The job was under {min_goodput_percent:g}% productive "
            "in the last hour. `goodstream status JOB` shows where the time went.",
            wait_minutes=10,
        ),
        Alert(
            "job-unreported",
            "job unreported",
            "WARNING",
            f"({running} == 1 unless {newest('job/state')})"
            # Otherwise a silent pipeline would open an incident for each job.
            f" and on () {dialect.pipeline_alive(*pipeline)}",
            "The job's figures stopped while it was running, so no other alert covers it. "
            "Look at the rejects in `goodstream status` and the pipeline's log.",
            wait_minutes=10,
        ),
        Alert(
            "rejects",
            "rejects",
            "WARNING",
            f"{newest('pipeline/seconds_since_last_reject', *pipeline)} < 900",
            "The pipeline could not use some of its input. `goodstream status` shows the causes.",
            wait_minutes=0,
        ),
        Alert(
            "pipeline-silent",
            "pipeline silent",
            "CRITICAL",
            # Unlike an absence condition, this needs no first point and never times out.
            f"absent({dialect.pipeline_alive(*pipeline)})",
            "The pipeline is stopped or far behind, or its metrics are not arriving. "
            "No job is being watched.",
            wait_minutes=dialect.first_point_minutes,
        ),
    ]


def alert_policies(target: Target) -> list[Any]:
    every = alerts(CLOUD_MONITORING, target.min_goodput_percent, f'job="{target.name}"')
    return [_policy(alert, target) for alert in every]


def _hourly_goodput(dialect: Dialect) -> str:
    """A job that has no 1h window is judged by the growth of its whole life's totals."""
    productive, elapsed = (
        f"delta({dialect.series(metric, window=WHOLE_LIFE)}[1h])"
        for metric in ("job/productive_seconds", "job/elapsed_seconds")
    )
    own = dialect.newest("job/goodput_percent", window="1h")
    # One that has recorded no step has no goodput in any window.
    has_goodput = f"{dialect.newest('job/productive_seconds', window=WHOLE_LIFE)} > 0"
    grown = f"max by ({dialect.subject('job')}) (100 * {productive} / {elapsed})"
    return f"{own} or ({grown} and {has_goodput})"


def _policy(alert: Alert, target: Target) -> Any:
    condition = {
        "query": alert.query,
        "duration": {"seconds": 60 * alert.wait_minutes} if alert.wait_minutes else None,
        "evaluation_interval": {"seconds": 60},
        # Descriptors are created asynchronously.
        "disable_metric_validation": True,
    }
    # The subject is plain text. In the content, a job's name would be read as Markdown.
    about = ": ${metric_or_resource.label.job}" if "by (job)" in alert.query else ""
    return AlertPolicy.pb()(
        display_name=f"goodstream: {alert.title}",
        user_labels={"goodstream": alert.key},
        severity=alert.severity,
        combiner="OR",
        conditions=[
            {"display_name": alert.title, "condition_prometheus_query_language": condition}
        ],
        documentation={
            "content": alert.advice,
            "mime_type": "text/markdown",
            "subject": f"goodstream: {alert.title}{about}",
        },
        notification_channels=target.channels,
    )
