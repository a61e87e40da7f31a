"""A Monitoring endpoint that can fail in part, in front of a sound one."""

import zlib

from google.api_core.exceptions import GoogleAPICallError
from google.cloud import monitoring_v3
from google.protobuf.empty_pb2 import Empty
from google.rpc import code_pb2, status_pb2
from grpc_status import rpc_status

from goodstream.local.service import Service
from goodstream.pipeline.sinks.time_series import Request, Summary, client


class FlakyMonitoring(Service):
    """While `flaky`, a third of the points fail at their first try, and the others are stored."""

    def __init__(self, host):
        self.flaky, self.failed = False, set()
        self._client = client(host)
        methods = {"CreateTimeSeries": (Request, self._create)}
        super().__init__("flaky", 0, {"google.monitoring.v3.MetricService": methods})

    def _create(self, request, context):
        passed = [series for series in request.time_series if not self._fails(series)]
        summary = Summary(total_point_count=len(request.time_series))
        if failed := len(request.time_series) - len(passed):
            summary.errors.add(point_count=failed).status.code = code_pb2.INTERNAL
        try:
            if passed:
                self._client.create_time_series(
                    monitoring_v3.CreateTimeSeriesRequest.wrap(
                        Request(name=request.name, time_series=passed)
                    )
                )
            summary.success_point_count = len(passed)
        except GoogleAPICallError as error:
            behind = Summary()
            error.details[0].Unpack(behind)
            summary.success_point_count = behind.success_point_count
            summary.errors.extend(behind.errors)
        if summary.errors:
            status = status_pb2.Status(
                code=summary.errors[0].status.code,
                message="One or more TimeSeries could not be written",
            )
            status.details.add().Pack(summary)
            context.abort_with_status(rpc_status.to_status(status))
        return Empty()

    def _fails(self, series):
        point = series.SerializeToString(deterministic=True)
        if not self.flaky or zlib.crc32(point) % 3 or point in self.failed:
            return False
        self.failed.add(point)
        return True
