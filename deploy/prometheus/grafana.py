"""The charts as one Grafana dashboard, with a row for the fleet, one job, and CI."""

import json
import re
from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

from goodstream.analysis.metrics import AGES, FLEET_GOODPUT, SUBJECT_LABELS
from goodstream.analysis.promql import PROMETHEUS
from goodstream.deploy.charts import Chart, chart, ci_charts, fleet_charts, job_charts

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
# In Grafana's grid, which is 24 wide.
_WIDTH, _HEIGHT = 12, 8
_ON_TIME_RANGE_CHANGE = 2


def dashboard_json() -> str:
    source = {"name": "datasource", "type": "datasource", "query": "prometheus"}
    dashboard = {
        "uid": "goodstream",
        "title": "goodstream",
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": "now-24h", "to": "now"},
        "templating": {"list": [source, _variable("job"), _variable("suite")]},
        "panels": [{"id": number, **panel} for number, panel in enumerate(_panels(), 1)],
    }
    return json.dumps(dashboard, indent=2) + "\n"


def _variable(group: str) -> dict[str, Any]:
    return {
        "name": SUBJECT_LABELS[group],
        "type": "query",
        "datasource": _SOURCE,
        "query": f"label_values({AGES[group].prometheus_name}, {SUBJECT_LABELS[group]})",
        "refresh": _ON_TIME_RANGE_CHANGE,
        "sort": 1,
    }


def _panels() -> Iterator[dict[str, Any]]:
    heartbeat = f"max by ({SUBJECT_LABELS['pipeline']}) ({AGES['pipeline'].prometheus_name})"
    goodput = f"max by (window) ({FLEET_GOODPUT.prometheus_name})"
    rows = {
        "Fleet": [
            chart("Goodput of the fleet by window (%)", goodput),
            *fleet_charts(PROMETHEUS),
            chart("Age of the heartbeat (s)", heartbeat),
        ],
        f"Job ${SUBJECT_LABELS['job']}": job_charts(PROMETHEUS),
        f"CI ${SUBJECT_LABELS['suite']}": ci_charts(PROMETHEUS),
    }
    top = 0
    for title, charts in rows.items():
        yield {"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": 24, "h": 1}}
        for number, each in enumerate(charts):
            line, column = divmod(number, 2)
            place = {"x": column * _WIDTH, "y": top + 1 + line * _HEIGHT, "w": _WIDTH, "h": _HEIGHT}
            yield _panel(each) | {"gridPos": place}
        top = place["y"] + _HEIGHT


def _panel(chart: Chart) -> dict[str, Any]:
    style = {"stacking": {"mode": "normal"}, "fillOpacity": 50} if chart.stacked else {}
    return {
        "type": "timeseries",
        "title": chart.title,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"custom": style}, "overrides": []},
        "targets": [
            {"refId": letter, "expr": query, "legendFormat": _legend(query)}
            for letter, query in zip(ascii_uppercase, chart.queries, strict=False)
        ],
    }


def _legend(query: str) -> str:
    """The last label that the query groups by is the one that tells its lines apart."""
    label = re.search(r"by \((?:\w+, )*(\w+)\)", query)
    return f"{{{{{label[1]}}}}}" if label else "all jobs"
