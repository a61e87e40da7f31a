"""The dashboards in Cloud Monitoring."""

from typing import Any

from google.cloud.monitoring_dashboard_v1 import Dashboard

from goodstream.deploy.charts import Chart, ci_charts, fleet_charts, job_charts
from goodstream.deploy.promql import CLOUD_MONITORING


def dashboards() -> list[Any]:
    return [
        _dashboard("fleet", "fleet", fleet_charts(CLOUD_MONITORING), by_job=False),
        _dashboard("job", "job", job_charts(CLOUD_MONITORING), by_job=True),
        _dashboard("ci", "CI", ci_charts(CLOUD_MONITORING), by_job=True),
    ]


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


def _dashboard(key: str, title: str, charts: list[Chart], by_job: bool) -> Any:
    variable = {"filter_type": "RESOURCE_LABEL", "label_key": "job", "template_variable": "job"}
    return Dashboard.pb()(
        display_name=f"goodstream: {title}",
        labels={f"goodstream-{key}": ""},
        dashboard_filters=[variable] if by_job else [],
        grid_layout={"columns": 2, "widgets": [_widget(chart) for chart in charts]},
    )
