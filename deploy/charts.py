"""What the dashboards show, in Cloud Monitoring and in Grafana: the fleet, one job, and CI."""

from functools import partial
from typing import NamedTuple

from goodstream.analysis.metrics import METRICS, WEIGHTS, WHOLE_RUN
from goodstream.analysis.promql import Dialect


class Chart(NamedTuple):
    title: str
    queries: tuple[str, ...]
    stacked: bool


def chart(title: str, *queries: str, stacked: bool = False) -> Chart:
    return Chart(title, queries, stacked)


def fleet_charts(dialect: Dialect) -> list[Chart]:
    now, hour = dialect.current, partial(dialect.current, window="1h")
    job, pipeline = dialect.subject("job"), dialect.subject("pipeline")
    goodput = " or ".join(
        f"100 * sum({hour('job/weighted_productive_seconds', weight=weight)})"
        f" / sum({hour('job/weighted_elapsed_seconds', weight=weight)})"
        for weight in WEIGHTS
    )
    return [
        chart("Goodput of current jobs, last hour (%)", goodput),
        chart("Jobs by state", f"sum by (state) ({now('job/state')})", stacked=True),
        chart(
            "Lowest goodput, last hour (%)",
            f"bottomk(10, max by ({job}) ({hour('job/goodput_percent')}))",
        ),
        chart(
            "Time lost by cause, last hour (s)",
            f"sum by (cause) ({hour('job/badput_seconds')})",
            stacked=True,
        ),
        chart(
            "Time lost to failures by reason, last day (s)",
            f"sum by (reason) ({now('job/failure_seconds', window='1d')})",
            stacked=True,
        ),
        chart(
            "Most disruptions, last day",
            f"topk(10, max by ({job}) ({now('job/disruptions', window='1d')}))",
        ),
        chart(
            "Most work at risk since a checkpoint (s)",
            f"topk(10, max by ({job}) ({now('job/unsaved_seconds')}))",
        ),
        chart("Pipeline lag (s)", f"max by ({pipeline}) ({now('pipeline/lag_seconds')})"),
        chart("Rejects so far", f"max by ({pipeline}) ({now('pipeline/rejects')})"),
    ]


def job_charts(dialect: Dialect) -> list[Chart]:
    chosen = partial(_chosen, dialect)
    hour, run = partial(chosen, window="1h"), partial(chosen, window=WHOLE_RUN)
    return [
        chart("Goodput by window (%)", chosen("job/goodput_percent")),
        chart("State", chosen("job/state"), stacked=True),
        chart("Time lost by cause, last hour (s)", hour("job/badput_seconds"), stacked=True),
        chart("Time lost by cause, whole run (s)", run("job/badput_seconds"), stacked=True),
        chart("Time lost to failures, whole run (s)", run("job/failure_seconds"), stacked=True),
        chart("Custom events, whole run (s)", run("job/custom_badput_seconds"), stacked=True),
        chart("Step time (s)", chosen("job/step_seconds"), chosen("job/ideal_step_seconds")),
        chart(
            "Time lost to slowdowns and to uneven ranks, last hour (s)",
            hour("job/slow_seconds"),
            hour("job/imbalance_seconds"),
        ),
        chart("Tokens kept a second, by window", chosen("job/tokens_per_second")),
        chart("MFU by window (%)", chosen("job/mfu_percent")),
        chart("Highest surviving step", chosen("job/highest_surviving_step")),
        chart("Disruptions by window", chosen("job/disruptions")),
        chart("Steps lost by window", chosen("job/steps_lost")),
        chart("Work at risk since a checkpoint (s)", chosen("job/unsaved_seconds")),
    ]


def ci_charts(dialect: Dialect) -> list[Chart]:
    chosen = partial(_chosen, dialect)
    return [
        chart("Newest run on main (s)", chosen("suite/last_seconds", window="5d")),
        chart("Median run by window (s)", chosen("suite/median_seconds")),
        chart("95th percentile by window (s)", chosen("suite/p95_seconds")),
        chart("Complete runs, last day", chosen("suite/runs", window="1d")),
        chart("Incomplete runs, last day", chosen("suite/incomplete_runs", window="1d")),
    ]


def _chosen(dialect: Dialect, metric: str, **labels: str) -> str:
    """Keeps only the labels that tell a chart's lines apart."""
    group = METRICS[metric].group
    kept = [dialect.subject(group), *(key for key in METRICS[metric].labels if key not in labels)]
    series = dialect.current(metric, dialect.chosen(group), **labels)
    return f"max by ({', '.join(kept)}) ({series})"
