"""Reads points back from the embedded Monitoring endpoint, through Google's client."""

import time
from typing import NamedTuple

from google.cloud import monitoring_v3

from goodstream.analysis.metrics import METRICS
from goodstream.local.service import PROJECT
from goodstream.pipeline.sinks import time_series

_TIMEOUT_SECONDS = 60


class Point(NamedTuple):
    # A key of METRICS, such as job/goodput_percent.
    metric: str
    # The job's or the flavor's name.
    job: str
    labels: dict[str, str]
    time_seconds: float
    value: float


def read_points(
    host: str, metric: str | None = None, *, job: str | None = None, **labels: str
) -> list[Point]:
    """Oldest first, as in `read_points(host, "job/goodput_percent", window="1h")`."""
    wanted = {f"metric.labels.{key}": text for key, text in labels.items()}
    if job is not None:
        wanted["resource.labels.job"] = job
    points = []
    for name in [metric] if metric else METRICS:
        terms = {"metric.type": METRICS[name].type, **wanted}
        request = {
            "name": f"projects/{PROJECT}",
            "filter": " AND ".join(f"{field} = {_quoted(text)}" for field, text in terms.items()),
            "interval": {
                "start_time": {"seconds": 1},
                "end_time": {"seconds": int(time.time()) + time_series.MAX_AHEAD_SECONDS},
            },
        }
        for wrapped in time_series.client(host).list_time_series(request, timeout=_TIMEOUT_SECONDS):
            series = monitoring_v3.TimeSeries.pb(wrapped)
            points += [
                Point(
                    name,
                    series.resource.labels["job"],
                    dict(series.metric.labels),
                    point.interval.end_time.ToMicroseconds() / 1e6,
                    getattr(point.value, point.value.WhichOneof("value")),
                )
                for point in series.points
            ]
    return sorted(points, key=lambda point: point.time_seconds)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
