import re
import time
from pathlib import Path

import grpc
import pytest
from google.api_core import exceptions

from goodstream.analysis.metrics import METRICS
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.local.points import read_points
from goodstream.local.service import PROJECT, Service
from goodstream.pipeline.sinks import time_series
from goodstream.pipeline.sinks.monitoring import MonitoringSink
from goodstream.protos.snapshot_pb2 import Figures
from goodstream.protos.stream_pb2 import Report
from goodstream.protos.suite_pb2 import SuiteFigures
from support.services.recorded_points import every_figure, with_hours

NOW = int(time.time()) - 3_000


@pytest.fixture
def host(tmp_path):
    with MonitoringEndpoint(tmp_path) as endpoint:
        yield endpoint.host


def tick(seconds, job="a", last=False, goodput=50, badput=None, **fields):
    figures = {"goodput_percent": goodput, "badput_seconds": badput or {}}
    snapshot = {"job": job, "as_of": NOW + seconds, "state": "training", "cumulative": figures}
    return Report(job={**snapshot, "windows": {3600: figures}, **fields}, last=last)


def deliver(host, *ticks, memory=b"", failures=0, **options):
    sink = MonitoringSink(PROJECT, host, **options)
    return sink.deliver([each[1] for each in map(sink.pack, ticks) if each], memory, failures)


def values(host, metric="job/goodput_percent", **labels):
    points = read_points(host, metric, **{"window": "1h", **labels})
    return [(round(point.time_seconds - NOW), point.value) for point in points]


def request(*series):
    """From tuples of a job, a time and a value."""
    result = time_series.Request(name=f"projects/{PROJECT}")
    for job, seconds, value in series:
        labels = dict.fromkeys(("project_id", "location", "namespace", "task_id"), "x")
        result.time_series.add(
            metric={"type": METRICS["job/goodput_percent"].type, "labels": {"window": "1h"}},
            resource={"type": "generic_task", "labels": {**labels, "job": job}},
            points=[{"interval": {"end_time": {"seconds": NOW + seconds}}, "value": value}],
        )
    return result


ONE = {"double_value": 1}


def test_every_figure_has_a_metric_and_every_metric_is_written_and_documented(host):
    optional = {"seconds_since_last_step": 1, "highest_surviving_step": 1, "ideal_step_seconds": 1}
    optional["cumulative"] = {"imbalance_seconds": 1}
    suite = Report(
        suite={"flavor": "a", "as_of": NOW, "windows": {86_400: every_figure(SuiteFigures)}}
    )
    health = Report(health={"subscription": "a", "as_of": NOW, "last_reject_at": NOW})
    job = tick(0, windows={3600: with_hours(every_figure(Figures))}, **optional)
    attempt = deliver(host, job, suite, health)
    points = read_points(host)
    assert (attempt.written, attempt.dropped) == (len(points), 0)
    assert {point.metric for point in points} == set(METRICS)
    assert {f"job/{name}" for name in every_figure(Figures)} <= set(METRICS)
    assert {f"suite/{name}" for name in every_figure(SuiteFigures)} <= set(METRICS)
    assert {point.labels.get("window") for point in points} == {None, "1h", "1d", "life"}
    page = (Path(__file__).parents[3] / "docs/metrics.md").read_text()
    assert set(re.findall(r"^\| `(\w+/\w+)`", page, re.MULTILINE)) == set(METRICS)


def test_many_jobs_share_requests_and_points_arrive_in_order(host):
    jobs = [f"{index}{'😀' * 198}" for index in range(30)]
    attempt = deliver(host, *(tick(seconds, job) for seconds in (60, 0, 60) for job in jobs))
    assert (attempt.dropped, attempt.left) == (0, [])
    assert attempt.written > 3 * time_series.MAX_SERIES_PER_REQUEST
    assert values(host) == [(0, 50)] * 30 + [(60, 50)] * 30


def test_close_ticks_are_thinned_but_the_last_one_lands(host):
    first = deliver(host, *(tick(seconds, goodput=seconds) for seconds in range(7)))
    second = deliver(host, tick(7, last=True, goodput=7), memory=first.memory)
    assert first.dropped == second.dropped == 0
    assert values(host) == [(0, 0), (5, 5), (10, 7)]


@pytest.mark.parametrize("seconds", [0, 1, 4])
def test_the_last_tick_lands_just_after_a_restart_that_lost_the_memory(host, seconds):
    deliver(host, tick(0, goodput=1))
    restarted = deliver(host, tick(seconds, last=True, goodput=2), tick_seconds=1)
    assert restarted.dropped == 0
    assert values(host) == [(0, 1), (seconds + 5, 2)]


def test_a_last_tick_keeps_its_own_time_where_ticks_are_far_enough_apart(host):
    deliver(host, tick(0, last=True), tick_seconds=5)
    assert values(host) == [(0, 50)]


def test_a_replayed_bundle_is_counted_as_dropped_and_the_sink_goes_on(host):
    first = deliver(host, tick(0))
    again = deliver(host, tick(0), tick(60))
    assert (again.dropped, again.written, again.failure) == (first.written, first.written, None)
    assert values(host) == [(0, 50), (60, 50)]


def test_a_cause_that_leaves_goes_to_zero(host):
    first = deliver(host, tick(0, badput={"OTHER": 9}))
    deliver(host, tick(60), memory=first.memory)
    for window in "1h", "life":
        assert values(host, "job/badput_seconds", window=window, cause="OTHER") == [(0, 9), (60, 0)]


def test_settings_and_nan_keep_points_out(host):
    figures = {3600: {"step_time_deviation_seconds": 1}}
    attempt = deliver(
        host,
        tick(0, "quiet", settings={"skip_monitoring": True}),
        tick(0, "plain", windows=figures),
        tick(0, "steady", windows=figures, settings={"skip_step_time_deviation": True}),
        tick(0, "nan", goodput=float("nan")),
    )
    assert attempt.dropped == 2
    assert {point.job for point in read_points(host)} == {"plain", "steady", "nan"}
    assert [each.job for each in read_points(host, "job/step_time_deviation_seconds")] == ["plain"]


def test_one_old_point_does_not_hold_back_199_good_ones(host):
    good = [(str(index), 0, ONE) for index in range(199)]
    assert time_series.write(request(("old", -26 * 3600, ONE), *good), host) == 199
    assert time_series.write(request(("0", 60, ONE)), host) == 1


@pytest.mark.parametrize(
    ("code", "message", "retried"),
    [
        (grpc.StatusCode.UNAVAILABLE, "down", True),
        (grpc.StatusCode.INTERNAL, "oops", True),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, "Metric Ingestion quota has been exhausted", True),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, "The resource has too many time series", False),
        (grpc.StatusCode.PERMISSION_DENIED, "monitoring.timeSeries.create denied", False),
    ],
)
def test_only_transient_errors_are_retried(host, code, message, retried):
    method = time_series.Request, lambda _, context: context.abort(code, message)
    methods = {"google.monitoring.v3.MetricService": {"CreateTimeSeries": method}}
    with Service("failing", 0, methods) as failing:
        attempt = deliver(failing.host, tick(0), tick(60))
    assert (bool(attempt.failure), bool(attempt.dropped)) == (retried, not retried)
    MonitoringSink(PROJECT, host).deliver(attempt.left, attempt.memory, 1)
    assert values(host) == ([(0, 50), (60, 50)] if retried else [])


def test_a_long_outage_keeps_only_the_newest_minutes(host):
    attempt = deliver(host, tick(0), tick(900), tick(1200))
    assert attempt.dropped == attempt.written / 2
    assert values(host) == [(900, 50), (1200, 50)]


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ([("a", 0, ONE)], "must be written in order"),
        ([("a", 4, ONE)], "more frequently"),
        ([("b", 0, ONE), ("b", 60, ONE)], "Duplicate TimeSeries"),
        ([("b", 10**6, ONE)], "into the future"),
        ([("b", 0, {"int64_value": 1})], "value type"),
        ([("b" * 1025, 0, ONE)], "too long"),
        ([(str(index), 0, ONE) for index in range(201)], "maximum of 200"),
    ],
)
def test_the_endpoint_refuses_what_google_refuses(host, series, message):
    assert time_series.write(request(("a", 0, ONE)), host) == 1
    with pytest.raises(exceptions.BadRequest, match=message):
        time_series.client(host).create_time_series(request(*series))


def test_the_endpoint_keeps_its_newest_points_across_a_restart(tmp_path):
    with MonitoringEndpoint(tmp_path, max_points=3) as endpoint:
        for index, job in enumerate("baaaa"):
            time_series.write(request((job, index * 10, ONE)), endpoint.host)
    with MonitoringEndpoint(tmp_path, max_points=3) as endpoint:
        assert values(endpoint.host) == [(20, 1), (30, 1), (40, 1)]
        assert time_series.write(request(("a", 40, ONE), ("b", 0, ONE)), endpoint.host) == 1
