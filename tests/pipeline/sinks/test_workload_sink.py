import time
from unittest import mock

from ml_goodput_measurement.src import goodput_utils as library
from ml_goodput_measurement.src import monitoring

from goodstream.pipeline.sinks.workload import WorkloadSink
from goodstream.protos.stream_pb2 import Report
from support.services.recorded_points import recorded_series

SINK = WorkloadSink("my-proj", location="us-central2-b")
SLICES = {"stepping_slice_efficiency": 0.5, "available_slice_efficiency": 0.75}


def row(metric, labels, resource, resource_labels, kind, value):
    return metric, sorted(labels.items()), resource, sorted(resource_labels.items()), kind, value


def sent_by_the_library():
    def badput(scale):
        return {
            library.BadputType.OTHER: 10 * scale,
            library.BadputType.CUSTOM_BADPUT_EVENTS: {"eval": 30 * scale},
        }

    sender = mock.Mock()
    options = library.GCPOptions("my-proj", "us-central2-b", acc_type="v5p", cluster_name="c")
    config = {"job_name": "a", "gcp_options": options, "include_slice_efficiency": True}
    run, window = library.MetricType, library.IntervalMetricType
    cumulative = {
        run.GOODPUT_TIME.value: {library.GoodputType.TOTAL: 160},
        run.BADPUT_TIME.value: badput(1),
        run.DISRUPTION_COUNT.value: 2,
        run.MAX_PRODUCTIVE_STEP.value: 40,
        run.TOTAL_ELAPSED_TIME.value: 200,
        run.IDEAL_STEP_TIME.value: 4,
        run.STEP_TIME_DEVIATION.value: {1: 0.25},
    }
    interval = {
        window.INTERVAL_SIZE.value: 3_600,
        window.INTERVAL_GOODPUT.value: {library.GoodputType.TOTAL: 80},
        window.INTERVAL_BADPUT.value: badput(0.5),
    }
    monitoring._upload_goodput_metrics_to_gcm(sender, cumulative | SLICES, config)
    monitoring._upload_interval_goodput_metrics_to_gcm(sender, interval | SLICES, config)
    return [
        row(
            each["metric_type"],
            each.get("metric_labels", {}),
            each["resource_type"],
            each["resource_labels"],
            each["value_type"].value,
            each["value"],
        )
        for call in sender.send_metrics.call_args_list
        for each in call.args[0]
    ]


def test_the_series_are_the_ones_that_the_library_writes():
    figures = {
        "elapsed_seconds": 200,
        "productive_seconds": 160,
        "goodput_percent": 80,
        "badput_seconds": {"OTHER": 10, "CUSTOM_BADPUT_EVENTS": 30},
        "custom_badput_seconds": {"eval": 20, "Eval": 10},
        "disruptions": 2,
        **SLICES,
    }
    job = {
        "job": "a",
        "as_of": time.time(),
        "cumulative": figures,
        "windows": {3_600: figures, 60: {}},
        "highest_surviving_step": 40,
        "ideal_step_seconds": 4,
        "step_time_deviation_seconds": 0.25,
        "settings": {"accelerator_type": "v5p", "labels": {"cluster_name": "c", "team": "t"}},
    }
    quiet = Report(job={**job, "job": "b", "settings": {"skip_monitoring": True}})
    ours = []
    for each in recorded_series(
        SINK, Report(job=job), quiet, Report(health={"as_of": time.time()})
    ):
        ((field, value),) = each.points[0].value.ListFields()
        metric, resource = each.metric, each.resource
        ours.append(
            row(metric.type, metric.labels, resource.type, resource.labels, field.name, value)
        )
    assert len(ours) == 15
    assert sorted(ours) == sorted(sent_by_the_library())
