"""One write to Cloud Monitoring, and what its errors mean."""

import logging
from functools import cache
from typing import Any

import grpc
from google.api import monitored_resource_pb2  # type: ignore[import-untyped]
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud import monitoring_v3

# https://docs.cloud.google.com/monitoring/quotas
MAX_SERIES_PER_REQUEST = 200
MIN_SPACING_SECONDS = 5
MAX_AGE_SECONDS = 24 * 3_600
MAX_AHEAD_SECONDS = 300
MAX_LABELS = 30
MAX_LABEL_KEY_CHARS = 100
MAX_LABEL_VALUE_BYTES = 1_024

# The plain protobuf classes: building the client's wrappers costs many times as much.
Request: Any = monitoring_v3.CreateTimeSeriesRequest.pb()
Interval: Any = monitoring_v3.TimeInterval.pb()
Resource: Any = monitored_resource_pb2.MonitoredResource
Summary: Any = monitoring_v3.CreateTimeSeriesSummary.pb()

_TIMEOUT_SECONDS = 15
_TRANSIENT = {
    status.value[0]
    for status in (
        grpc.StatusCode.ABORTED,
        grpc.StatusCode.CANCELLED,
        grpc.StatusCode.DEADLINE_EXCEEDED,
        grpc.StatusCode.INTERNAL,
        grpc.StatusCode.UNAUTHENTICATED,
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.UNKNOWN,
    )
}

_log = logging.getLogger(__name__)


class TransientError(Exception):
    """The same request may succeed later. `stored` of its points did now."""

    def __init__(self, message: str, stored: int = 0) -> None:
        super().__init__(message)
        self.stored = stored


@cache
def client(host: str | None, kind: Any = monitoring_v3.MetricServiceClient) -> Any:
    """For a plain-text endpoint, with no credentials, or for Google's if the host is None."""
    if host is None:
        return kind()
    channel = grpc.insecure_channel(host, [("grpc.enable_http_proxy", 0)])
    return kind(transport=kind.get_transport_class("grpc")(channel=channel))


def write(request: Any, host: str | None, retry_partial: bool = True) -> int:
    """Returns how many points were stored. The others are refused for good.

    Without `retry_partial`, points that fail while the service takes others count as refused.
    """
    try:
        client(host).create_time_series(
            monitoring_v3.CreateTimeSeriesRequest.wrap(request), timeout=_TIMEOUT_SECONDS
        )
    except GoogleAuthError as error:
        raise TransientError(f"cannot sign in to Cloud Monitoring: {error}") from error
    except exceptions.GoogleAPICallError as error:
        summary = _summary(error)
        code = (error.grpc_status_code or grpc.StatusCode.UNKNOWN).value[0]
        codes = {code, *(each.status.code for each in summary.errors)}
        over_rate = isinstance(error, exceptions.ResourceExhausted) and (
            "too many time series" not in error.message
        )
        if over_rate or (codes & _TRANSIENT and (retry_partial or not summary.total_point_count)):
            raise TransientError(
                f"cannot write to Cloud Monitoring: {error.message}", summary.success_point_count
            ) from error
        refused = len(request.time_series) - summary.success_point_count
        _log.warning("Cloud Monitoring refused %d points: %.500s", refused, error.message)
        return int(summary.success_point_count)
    return len(request.time_series)


def _summary(error: exceptions.GoogleAPICallError) -> Any:
    """Empty when the request failed as a whole."""
    summary = Summary()
    for detail in error.details:
        if hasattr(detail, "Is") and detail.Is(Summary.DESCRIPTOR):
            detail.Unpack(summary)
    return summary
