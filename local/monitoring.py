"""A Cloud Monitoring service that stores gauges and refuses what the real one refuses."""

import math
import re
import time
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import grpc
import orjson
from google.api import metric_pb2  # type: ignore[import-untyped]
from google.cloud import monitoring_v3
from google.protobuf.empty_pb2 import Empty
from google.rpc import status_pb2  # type: ignore[import-untyped]
from grpc_status import rpc_status

from goodstream.analysis.metrics import RESOURCE_TYPE
from goodstream.local.service import StoredService
from goodstream.pipeline.sinks import time_series as limits

_INVALID = grpc.StatusCode.INVALID_ARGUMENT
_RESOURCE_LABELS = {"project_id", "location", "namespace", "job", "task_id"}
_POINTS_PER_PAGE = 50_000
_SERIES_PER_PAGE = 2_000
_SCHEMA = """
CREATE TABLE IF NOT EXISTS series_v1 (
    id INTEGER PRIMARY KEY, header BLOB, last_micros INTEGER, last_point INTEGER);
CREATE INDEX IF NOT EXISTS series_by_header_v1 ON series_v1 (header);
CREATE TABLE IF NOT EXISTS points_v1 (id INTEGER PRIMARY KEY, series INTEGER, micros INTEGER, value)
"""
_TERM = re.compile(r'\s*([\w.]+)\s*=\s*"((?:[^"\\]|\\.)*)"\s*(?:AND\s|$)', re.DOTALL)

_Labels = list[tuple[str, str]]


class _Refused(Exception):
    def __init__(self, message: str, code: grpc.StatusCode = _INVALID) -> None:
        super().__init__(message)
        self.code = code


class MonitoringEndpoint(StoredService):
    """Keeps the newest `max_points` points. Lists by equality filters, without aggregation."""

    def __init__(self, folder: Path, port: int = 0, max_points: int = 2_000_000) -> None:
        self._open(folder / "monitoring.sqlite", _SCHEMA)
        self._max_points = max_points
        # Series stay on disk: each job that ever ran has a hundred of them.
        headers = self._database.execute("SELECT header FROM series_v1")
        self._value_kinds = dict(orjson.loads(header)[:2] for (header,) in headers)
        (self._point_count,) = self._database.execute(
            "SELECT coalesce(max(id), 0) FROM points_v1"
        ).fetchone()
        self._pruned_at = 0
        methods = {
            "CreateTimeSeries": (limits.Request, self._create),
            "ListTimeSeries": (monitoring_v3.ListTimeSeriesRequest.pb(), self._list),
        }
        super().__init__("Monitoring", port, {"google.monitoring.v3.MetricService": methods})

    def _create(self, request: Any, context: grpc.ServicerContext) -> Empty:
        if not 0 < len(request.time_series) <= limits.MAX_SERIES_PER_REQUEST:
            context.abort(
                _INVALID, "A maximum of 200 TimeSeries, and at least one, can be written."
            )
        refusals: dict[int, _Refused] = {}
        seen: set[bytes] = set()
        points = []
        with self._database:
            for index, series in enumerate(request.time_series):
                try:
                    points.append(self._accept(series, seen))
                except _Refused as refusal:
                    refusals[index] = refusal
            self._database.executemany("INSERT INTO points_v1 VALUES (?, ?, ?, ?)", points)
            self._database.executemany(
                "UPDATE series_v1 SET last_micros = ?, last_point = ? WHERE id = ?",
                [(micros, point_id, series_id) for point_id, series_id, micros, _ in points],
            )
            self._prune()
        if refusals:
            context.abort_with_status(_partial_failure(len(request.time_series), refusals))
        return Empty()

    def _accept(self, series: Any, seen: set[bytes]) -> tuple[int, int, int, float]:
        """The row of its point."""
        micros, kind, value = _checked_point(series)
        metric_type, labels = _checked_metric(series.metric.SerializeToString())
        resource_labels = _checked_resource(series.resource.SerializeToString())
        header = orjson.dumps([metric_type, kind, labels, resource_labels])
        if header in seen:
            raise _Refused("Duplicate TimeSeries encountered. Only one point can be written.")
        seen.add(header)
        if self._value_kinds.setdefault(metric_type, kind) != kind:
            raise _Refused(f"The value type for metric must be {self._value_kinds[metric_type]}.")
        id_, last_micros = self._database.execute(
            "SELECT id, last_micros FROM series_v1 WHERE header = ?", (header,)
        ).fetchone() or (None, 0)
        if id_ is None:
            row = self._database.execute("INSERT INTO series_v1 (header) VALUES (?)", (header,))
            id_ = cast(int, row.lastrowid)
        elif micros <= last_micros:
            raise _Refused("Points must be written in order. A point had an older end time.")
        elif micros - last_micros < limits.MIN_SPACING_SECONDS * 1_000_000:
            raise _Refused(
                "Points were written more frequently than the maximum sampling period.",
                grpc.StatusCode.FAILED_PRECONDITION,
            )
        self._point_count += 1
        return self._point_count, id_, micros, value

    def _prune(self) -> None:
        through = self._point_count - self._max_points
        if through - self._pruned_at > self._max_points // 100:
            self._pruned_at = through
            self._database.execute("DELETE FROM points_v1 WHERE id <= ?", (through,))
            self._database.execute("DELETE FROM series_v1 WHERE last_point <= ?", (through,))

    def _list(self, request: Any, context: grpc.ServicerContext) -> Any:
        wanted = _parse_filter(request.filter, context)
        if request.HasField("aggregation"):
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "Local mode does not aggregate.")
        after_id = int(request.page_token) if request.page_token.isdecimal() else 0
        start, end = request.interval.start_time, request.interval.end_time
        response = monitoring_v3.ListTimeSeriesResponse.pb()()
        type_prefix = orjson.dumps([wanted["metric.type"]])[:-1]
        # JSON holds no byte as high as 0xff.
        of_type = self._database.execute(
            "SELECT id, header FROM series_v1 WHERE header BETWEEN ? AND ?",
            (type_prefix, type_prefix + b"\xff"),
        )
        headers = {
            id_: header for id_, header in of_type if id_ > after_id and _matches(header, wanted)
        }
        rows = self._database.execute(
            "SELECT series, micros, value FROM points_v1 WHERE micros > ? AND micros <= ?"
            " AND series IN (SELECT value FROM json_each(?)) ORDER BY series, micros DESC",
            (start.ToMicroseconds(), end.ToMicroseconds(), orjson.dumps([*headers]).decode()),
        )
        current_id = 0
        for count, (id_, micros, value) in enumerate(rows):
            if id_ != current_id:
                if count > _POINTS_PER_PAGE or len(response.time_series) == _SERIES_PER_PAGE:
                    response.next_page_token = str(current_id)
                    break
                current_id = id_
                metric_type, kind, labels, resource_labels = orjson.loads(headers[id_])
                series = response.time_series.add(
                    metric={"type": metric_type, "labels": dict(labels)},
                    resource={"type": RESOURCE_TYPE, "labels": dict(resource_labels)},
                    metric_kind="GAUGE",
                    value_type=kind.removesuffix("_value").upper(),
                )
            series.points.add(value={kind: value}).interval.end_time.FromMicroseconds(micros)
        return response


def _checked_point(series: Any) -> tuple[int, str, float]:
    if len(series.points) != 1:
        raise _Refused("Each TimeSeries must contain exactly one point.")
    point = series.points[0]
    interval = point.interval
    end = interval.end_time
    micros = end.seconds * 1_000_000 + end.nanos // 1_000
    if interval.HasField("start_time") and interval.start_time != end:
        raise _Refused("The start time must be equal to the end time for a gauge metric.")
    ahead_seconds = micros / 1e6 - time.time()
    if ahead_seconds > limits.MAX_AHEAD_SECONDS:
        raise _Refused("Data points cannot be written more than 5m into the future.")
    if ahead_seconds < -limits.MAX_AGE_SECONDS:
        raise _Refused(
            "Data points cannot be written more than approximately 24 hours in the past."
        )
    kind = point.value.WhichOneof("value")
    if kind not in ("double_value", "int64_value") or not math.isfinite(getattr(point.value, kind)):
        raise _Refused("Local mode takes finite DOUBLE and INT64 values.")
    return micros, kind, getattr(point.value, kind)


# A request has the same few metrics and resources again and again.
@lru_cache(1_024)
def _checked_metric(serialized: bytes) -> tuple[str, _Labels]:
    metric = metric_pb2.Metric.FromString(serialized)
    if not metric.type.startswith("custom.googleapis.com/"):
        raise _Refused(
            "User does not have permission to write to metric.", grpc.StatusCode.PERMISSION_DENIED
        )
    if len(metric.labels) > limits.MAX_LABELS:
        raise _Refused("The metric has too many labels.")
    return metric.type, _checked_labels(metric.labels)


@lru_cache(16)
def _checked_resource(serialized: bytes) -> _Labels:
    resource = limits.Resource.FromString(serialized)
    if resource.type != RESOURCE_TYPE or set(resource.labels) != _RESOURCE_LABELS:
        raise _Refused(f"Local mode takes {RESOURCE_TYPE} with {sorted(_RESOURCE_LABELS)}.")
    return _checked_labels(resource.labels)


def _checked_labels(labels: Mapping[str, str]) -> _Labels:
    for key, text in labels.items():
        if (
            len(key) > limits.MAX_LABEL_KEY_CHARS
            or len(text.encode()) > limits.MAX_LABEL_VALUE_BYTES
        ):
            raise _Refused("A label's key or value is too long.")
    return sorted(labels.items())


def _partial_failure(total: int, refusals: dict[int, _Refused]) -> Any:
    summary = limits.Summary(total_point_count=total, success_point_count=total - len(refusals))
    for code, count in Counter(each.code for each in refusals.values()).items():
        summary.errors.add(point_count=count).status.code = code.value[0]
    index, first = next(iter(refusals.items()))
    status = status_pb2.Status(
        code=first.code.value[0],
        message=f"One or more TimeSeries could not be written: timeSeries[{index}]: {first}",
    )
    status.details.add().Pack(summary)
    return rpc_status.to_status(status)


def _parse_filter(text: str, context: grpc.ServicerContext) -> dict[str, str]:
    wanted = {field: re.sub(r"\\(.)", r"\1", value) for field, value in _TERM.findall(text)}
    if _TERM.sub("", text) or "metric.type" not in wanted:
        context.abort(_INVALID, 'Local mode takes metric.type = "..." [AND field = "..."]...')
    return wanted


def _matches(header: bytes, wanted: dict[str, str]) -> bool:
    metric_type, _, labels, resource_labels = orjson.loads(header)
    fields = {
        "metric.type": metric_type,
        "resource.type": RESOURCE_TYPE,
        **{f"metric.labels.{key}": text for key, text in labels},
        **{f"resource.labels.{key}": text for key, text in resource_labels},
    }
    return wanted.items() <= fields.items()
