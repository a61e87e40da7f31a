"""Dashboards and alerts against the series that the sink sends."""

import json
import re
import shutil
import subprocess
from collections import defaultdict

import promql_parser
import pytest
from google.cloud.monitoring_dashboard_v1 import Dashboard
from google.cloud.monitoring_v3 import AlertPolicy

from goodstream.accounting.states import State
from goodstream.common.causes import Cause
from goodstream.common.reasons import Reason
from goodstream.deploy.cloud_monitoring import alert_policies, dashboards, metric_descriptors
from goodstream.deploy.provision.steps import as_dict
from goodstream.deploy.resources import Target
from goodstream.pipeline.sinks.monitoring import MonitoringSink
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS, MAX_WINDOWS
from goodstream.protos.snapshot_pb2 import Figures
from goodstream.protos.stream_pb2 import Report
from goodstream.protos.suite_pb2 import SuiteFigures
from support.services.recorded_points import (
    as_prometheus,
    every_figure,
    recorded_series,
    with_hours,
)
from support.simulated.alert_story import START, SUBSCRIPTION, story

TARGET = Target("my-proj", SUBSCRIPTION, "my-bucket", "us-central1", 80, 31)
SINK = MonitoringSink(TARGET.project)
ESSENTIAL = MonitoringSink(TARGET.project, essential=True)
WITHOUT_CHIPS = Report(
    job={"job": "b", "as_of": START, "windows": {3_600: {"hours_without_chips": {"lost": 1}}}}
)


@pytest.fixture(scope="module")
def written():
    def windows(figures):
        return dict.fromkeys(DEFAULT_WINDOWS_SECONDS, figures)

    figures = with_hours(every_figure(Figures))
    job = {"seconds_since_last_step": 1, "highest_surviving_step": 1, "ideal_step_seconds": 1}
    job["cumulative"] = {"imbalance_seconds": 1}
    return recorded_series(
        SINK,
        Report(job={"job": "a", "as_of": START, "windows": windows(figures), **job}),
        WITHOUT_CHIPS,
        Report(
            suite={"flavor": "a", "as_of": START, "windows": windows(every_figure(SuiteFigures))}
        ),
        Report(health={"subscription": TARGET.name, "as_of": START, "last_reject_at": START}),
    )


def queries(only_dashboard=None):
    """From the JSON that `provision --json` prints, read by Google's types."""
    for definition in dashboards(TARGET):
        dashboard = Dashboard.from_json(json.dumps(as_dict(definition)))
        if only_dashboard not in (None, dashboard.display_name):
            continue
        for widget in dashboard.grid_layout.widgets:
            for data_set in widget.xy_chart.data_sets:
                query = data_set.time_series_query.prometheus_query
                for each in dashboard.dashboard_filters:
                    query = query.replace(f"${{{each.template_variable}}}", f'{each.label_key}="a"')
                yield pytest.param(query, id=widget.title)
    for definition in alert_policies(TARGET):
        policy = AlertPolicy.from_json(json.dumps(as_dict(definition)))
        # A PromQL condition must be its policy's only one.
        (condition,) = policy.conditions
        query = condition.condition_prometheus_query_language.query
        yield pytest.param(query, id=policy.display_name)


def labels_of(node, written):
    """The labels of an expression's result. Fails on any that the sink does not write."""
    if isinstance(node, promql_parser.MatrixSelector):
        return labels_of(node.vector_selector, written)
    if isinstance(node, promql_parser.VectorSelector):
        found = [labels for name, labels in map(as_prometheus, written) if name == node.name]
        assert "monitored_resource" in [each.name for each in node.matchers.matchers]
        for matcher in node.matchers.matchers:
            if matcher.op == promql_parser.MatchOp.NotRe:
                assert matcher.name in found[0]
                continue
            values = matcher.value.split("|")
            assert set(values) <= {labels.get(matcher.name) for labels in found}, str(node)
        return set(found[0])
    if isinstance(node, promql_parser.AggregateExpr) and node.modifier:
        assert set(node.modifier.labels) <= labels_of(node.expr, written)
        return set(node.modifier.labels)
    children = [getattr(node, name, None) for name in ("expr", "lhs", "rhs")]
    children += getattr(node, "args", [])
    return set().union(*(labels_of(child, written) for child in children if child is not None))


@pytest.mark.parametrize("query", list(queries()))
def test_a_query_uses_only_what_the_sink_writes(query, written):
    assert labels_of(promql_parser.parse(query), written)


def busiest_job():
    """Every window, cause and reason at once, and new custom events at each tick."""
    sizes = [*DEFAULT_WINDOWS_SECONDS, *range(60, 60 + MAX_WINDOWS - len(DEFAULT_WINDOWS_SECONDS))]
    for tick, state in enumerate(State):
        figures = with_hours(every_figure(Figures)) | {
            "badput_seconds": {cause: 2**index for index, cause in enumerate(Cause)},
            "failure_seconds": {reason: 2**index for index, reason in enumerate([*Reason, "new"])},
            "custom_badput_seconds": {f"event-{tick}-{index}": 1 for index in range(32)},
        }
        job = {"cumulative": figures, "windows": dict.fromkeys(sizes, figures), "state": state}
        yield Report(job={"job": "a", "as_of": START + 60 * tick, **job})


@pytest.fixture(scope="module")
def both_choices():
    """What `--metrics all` and `--metrics essential` write for the same ticks."""
    *_, last = busiest_job()
    beat = Report(health={"subscription": TARGET.name, "as_of": START, "last_reject_at": START})
    return [recorded_series(sink, last, WITHOUT_CHIPS, beat) for sink in (SINK, ESSENTIAL)]


def test_the_essential_series_of_any_job_are_at_most_25():
    every = map(as_prometheus, recorded_series(ESSENTIAL, *busiest_job()))
    assert len({(name, *sorted(labels.items())) for name, labels in every}) == 25


def selectors(node):
    if isinstance(node, promql_parser.VectorSelector):
        yield node
    children = [getattr(node, name, None) for name in ("expr", "lhs", "rhs", "vector_selector")]
    for child in filter(None, [*children, *getattr(node, "args", [])]):
        yield from selectors(child)


def selected(selector, written):
    """The values that a selector reads, by their labels."""
    operators = promql_parser.MatchOp
    found = {}
    for series in written:
        (point,), (name, labels) = series.points, as_prometheus(series)
        if name == selector.name and all(
            bool(re.fullmatch(each.value, labels.get(each.name, "")))
            != (each.op in (operators.NotEqual, operators.NotRe))
            for each in selector.matchers.matchers
        ):
            found[frozenset(labels.items())] = point.value.double_value + point.value.int64_value
    return found


@pytest.mark.parametrize("query", list(queries(only_dashboard="goodstream: fleet")))
def test_alerts_and_the_fleet_dashboard_read_the_same_from_the_essential_series(
    query, both_choices
):
    read = list(selectors(promql_parser.parse(query)))
    assert read
    for selector in read:
        every, essential = (selected(selector, written) for written in both_choices)
        assert every
        # Rarer causes and reasons are added up as "other", so no time goes missing.
        rest = {key for key in essential if key & {("cause", "OTHER"), ("reason", "other")}}
        assert {key: essential[key] for key in essential.keys() - rest}.items() <= every.items()
        assert sum(essential.values()) == sum(every.values())
        assert rest or essential == every


def test_the_descriptors_declare_just_what_the_sink_writes(written):
    declared = {
        (each["type"], each["value_type"], *sorted(x["key"] for x in each.get("labels", ())))
        for each in map(as_dict, metric_descriptors())
    }
    kinds = {"double_value": "DOUBLE", "int64_value": "INT64"}
    assert declared == {
        (metric.type, kinds[points[0].value.WhichOneof("value")], *sorted(metric.labels))
        for metric, points in ((each.metric, each.points) for each in written)
    }


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
@pytest.mark.slow
@pytest.mark.parametrize("sink", [SINK, ESSENTIAL], ids=["all", "essential"])
def test_alerts_open_and_close_in_prometheus_own_engine(tmp_path, sink):
    poor = ["poor", "poor-no-windows"]
    firing = {
        30: {"diverged": ["troubled"], "slow": ["troubled"]},
        77: {"low-goodput": poor, "job-down": ["abandoned"]},
        102: {"low-goodput": ["abandoned"], "job-down": ["abandoned"], "rejects": ["events"]},
        135: {"job-unreported": ["vanished"]},
        215: {"pipeline-silent": [None]},
        255: {"pipeline-silent": [None]},
        262: {},
    }

    values = defaultdict(lambda: ["_"] * 280)
    for series in recorded_series(sink, *story()):
        (point,), (name, labels) = series.points, as_prometheus(series)
        selector = ",".join(f'{key}="{text}"' for key, text in sorted(labels.items()))
        minute = (point.interval.end_time.seconds - START) // 60
        values[f"{name}{{{selector}}}"][minute] = point.value.double_value + point.value.int64_value
    rules = []
    for policy in alert_policies(TARGET):
        condition = policy.conditions[0].condition_prometheus_query_language
        wait = f"{condition.duration.seconds}s"
        rules.append(
            {"alert": policy.user_labels["goodstream"], "expr": condition.query, "for": wait}
        )
    case = {
        "input_series": [
            {"series": key, "values": " ".join(map(str, row))} for key, row in values.items()
        ],
        "interval": "1m",
        "alert_rule_test": [
            {
                "eval_time": f"{minute}m",
                "alertname": rule["alert"],
                "exp_alerts": [
                    {"exp_labels": {"job": name} if name else {}}
                    for name in expected.get(rule["alert"], ())
                ],
            }
            for minute, expected in firing.items()
            for rule in rules
        ],
    }
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    (tmp_path / "test").write_text(json.dumps({"rule_files": ["rules"], "tests": [case]}))
    command = ["promtool", "test", "rules", "test"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
