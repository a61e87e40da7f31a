"""The dashboards: the fleet, one job, and CI."""

from functools import partial
from typing import Any

from google.cloud.monitoring_dashboard_v1 import Dashboard

from goodstream.deploy.promql import series
from goodstream.results.metrics import METRICS, WHOLE_LIFE

# The console puts the reader's choice here, as a matcher on the resource's `job` label.
_CHOSEN = "${job}"


def dashboards() -> list[Any]:
    return [
        _dashboard("fleet", "fleet", _fleet(), by_job=False),
        _dashboard("job", "job", _job(), by_job=True),
        _dashboard("ci", "CI", _ci(), by_job=True),
    ]


def _fleet() -> list[dict[str, Any]]:
    hour = partial(series, window="1h")
    return [
        _chart(
            "Goodput of all jobs, last hour (%)",
            f"100 * sum({hour('job/productive_seconds')}) / sum({hour('job/elapsed_seconds')})",
        ),
        _chart("Jobs by state", f"sum by (state) ({series('job/state')})", stacked=True),
        _chart(
            "Lowest goodput, last hour (%)",
            f"bottomk(10, max by (job) ({hour('job/goodput_percent')}))",
        ),
        _chart(
            "Time lost by cause, last hour (s)",
            f"sum by (cause) ({hour('job/badput_seconds')})",
            stacked=True,
        ),
        _chart(
            "Most disruptions, last day",
            f"topk(10, max by (job) ({series('job/disruptions', window='1d')}))",
        ),
        _chart(
            "Most work at risk since a checkpoint (s)",
            f"topk(10, max by (job) ({series('job/unsaved_seconds')}))",
        ),
        _chart("Pipeline lag (s)", f"max by (job) ({series('pipeline/lag_seconds')})"),
        _chart("Rejects so far", f"max by (job) ({series('pipeline/rejects')})"),
    ]


def _job() -> list[dict[str, Any]]:
    hour = partial(_chosen, window="1h")
    life = partial(_chosen, window=WHOLE_LIFE)
    return [
        _chart("Goodput by window (%)", _chosen("job/goodput_percent")),
        _chart("State", _chosen("job/state"), stacked=True),
        _chart("Time lost by cause, last hour (s)", hour("job/badput_seconds"), stacked=True),
        _chart("Time lost by cause, whole life (s)", life("job/badput_seconds"), stacked=True),
        _chart("Custom events, whole life (s)", life("job/custom_badput_seconds"), stacked=True),
        _chart("Step time (s)", _chosen("job/step_seconds"), _chosen("job/ideal_step_seconds")),
        _chart("Highest surviving step", _chosen("job/highest_surviving_step")),
        _chart("Disruptions by window", _chosen("job/disruptions")),
        _chart("Steps lost by window", _chosen("job/steps_lost")),
        _chart("Work at risk since a checkpoint (s)", _chosen("job/unsaved_seconds")),
    ]


def _ci() -> list[dict[str, Any]]:
    day = partial(_chosen, window="1d")
    return [
        _chart("Newest run on main (s)", _chosen("suite/last_seconds", window="5d")),
        _chart("Median run by window (s)", _chosen("suite/median_seconds")),
        _chart("95th percentile by window (s)", _chosen("suite/p95_seconds")),
        _chart("Complete runs, last day", day("suite/runs")),
        _chart("Incomplete runs, last day", day("suite/incomplete_runs")),
    ]


def _chosen(metric: str, **labels: str) -> str:
    """Keeps only the labels that tell a chart's lines apart."""
    kept = ["job", *(key for key in METRICS[metric].labels if key not in labels)]
    return f"max by ({', '.join(kept)}) ({series(metric, _CHOSEN, **labels)})"


def _chart(title: str, *queries: str, stacked: bool = False) -> dict[str, Any]:
    data_sets = [
        {
            "time_series_query": {"prometheus_query": query},
            "plot_type": "STACKED_AREA" if stacked else "LINE",
            "target_axis": "Y1",
        }
        for query in queries
    ]
    return {"title": title, "xy_chart": {"data_sets": data_sets}}


def _dashboard(key: str, title: str, charts: list[dict[str, Any]], by_job: bool) -> Any:
    variable = {"filter_type": "RESOURCE_LABEL", "label_key": "job", "template_variable": "job"}
    return Dashboard.pb()(
        display_name=f"goodstream: {title}",
        labels={f"goodstream-{key}": ""},
        dashboard_filters=[variable] if by_job else [],
        grid_layout={"columns": 2, "widgets": charts},
    )
