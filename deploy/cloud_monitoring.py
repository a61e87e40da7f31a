"""The metrics, the charts and the alerts as Cloud Monitoring's resources."""

from collections.abc import Iterator
from typing import Any

from google.api.metric_pb2 import MetricDescriptor  # type: ignore[import-untyped]
from google.cloud.monitoring_dashboard_v1 import Dashboard
from google.cloud.monitoring_v3 import AlertPolicy

from goodstream.alerting.alert import Alert
from goodstream.alerting.conditions import ALERTS
from goodstream.analysis.metrics import METRICS
from goodstream.analysis.promql import CloudMonitoring
from goodstream.deploy.charts import Chart, ci_charts, fleet_charts, job_charts
from goodstream.deploy.resources import DEFAULT_NAME, Target


def metric_descriptors() -> Iterator[Any]:
    for metric in METRICS.values():
        yield MetricDescriptor(
            type=metric.type,
            metric_kind="GAUGE",
            value_type="INT64" if metric.value_type is int else "DOUBLE",
            unit=metric.unit,
            labels=[{"key": key} for key in metric.labels],
            display_name=f"goodstream {metric.name}",
            description=metric.description,
        )


def dashboards(target: Target) -> Iterator[Any]:
    variable = {"filter_type": "RESOURCE_LABEL", "label_key": "job", "template_variable": "job"}
    for title, charts in ("fleet", fleet_charts), ("job", job_charts), ("CI", ci_charts):
        widgets = [_widget(chart) for chart in charts(CloudMonitoring(target.name))]
        yield Dashboard.pb()(
            display_name=f"goodstream: {title}",
            labels={f"goodstream-{title.lower()}": ""},
            dashboard_filters=[] if title == "fleet" else [variable],
            grid_layout={"columns": 2, "widgets": widgets},
        )


def alert_policies(target: Target) -> list[Any]:
    return [_policy(alert, target) for alert in ALERTS.values() if not alert.needs_scrape]


def _widget(chart: Chart) -> dict[str, Any]:
    data_sets = [
        {
            "time_series_query": {"prometheus_query": query},
            "plot_type": "STACKED_AREA" if chart.stacked else "LINE",
            "target_axis": "Y1",
        }
        for query in chart.queries
    ]
    return {"title": chart.title, "xy_chart": {"data_sets": data_sets}}


def _policy(alert: Alert, target: Target) -> Any:
    rule = alert.rule(CloudMonitoring(target.name), target.min_goodput_percent)
    condition = {
        "query": rule.query,
        "duration": {"seconds": 60 * rule.wait_minutes} if rule.wait_minutes else None,
        "evaluation_interval": {"seconds": 60},
        # Descriptors are created asynchronously.
        "disable_metric_validation": True,
    }
    # Each subscription has its own policies for its pipeline.
    is_own = f'job="{target.name}"' in rule.query and target.name != DEFAULT_NAME
    # The subject is plain text. In the content, a job's name would be read as Markdown.
    about = f": ${{metric_or_resource.label.{rule.label}}}" if rule.label else ""
    return AlertPolicy.pb()(
        display_name=f"goodstream: {alert.title}" + (f" ({target.name})" if is_own else ""),
        user_labels={"goodstream": alert.key},
        severity=alert.severity,
        combiner="OR",
        conditions=[
            {"display_name": alert.title, "condition_prometheus_query_language": condition}
        ],
        documentation={
            "content": rule.advice,
            "mime_type": "text/markdown",
            "subject": f"goodstream: {alert.title}{about}",
        },
        notification_channels=target.channels,
    )
