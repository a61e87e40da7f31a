"""The series that a Monitoring sink really sends."""

import re
from dataclasses import replace

from google.protobuf.empty_pb2 import Empty

from goodstream.local.service import Service
from goodstream.pipeline.sinks import time_series


def recorded_series(sink, *reports):
    """Delivers the reports one at a time, as ticks do."""
    sent, memory = [], b""
    record = time_series.Request, lambda request, _: sent.extend(request.time_series) or Empty()
    methods = {"google.monitoring.v3.MetricService": {"CreateTimeSeries": record}}
    with Service("recorder", 0, methods) as service:
        for _, item in filter(None, map(sink.pack, reports)):
            attempt = replace(sink, host=service.host).deliver([item], memory, 0)
            assert (attempt.left, attempt.dropped) == ([], 0)
            memory = attempt.memory
    return sent


def as_prometheus(series):
    """Its name and labels, by Cloud Monitoring's rules for PromQL."""
    name = re.sub(r"[./]", "_", series.metric.type.replace("/", ":", 1))
    resource = series.resource
    return name, {"monitored_resource": resource.type, **resource.labels, **series.metric.labels}


def with_hours(figures):
    """They have no metrics of their own, but the weighted ones come from them."""
    return figures | {"chip_hours": {"total": 1, "productive": 1}}


def every_figure(kind):
    """A value for each field of Figures or SuiteFigures that is written as a metric."""
    only_in_snapshots = {"paused_seconds", "recompilations", "chip_hours", "hours_without_chips"}
    only_in_snapshots.add("straggler_costs")
    fields = [each for each in kind.DESCRIPTOR.fields if each.name not in only_in_snapshots]
    return {each.name: {"x": 1} if each.message_type else 1 for each in fields}
