"""The shipped rules and Grafana dashboard, against `/metrics`, in Prometheus's own programs."""

import json
import re
import shutil
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from string import Template
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import pytest
import yaml

from goodstream.analysis.prices import Prices
from goodstream.analysis.promql import PROMETHEUS, CloudMonitoring
from goodstream.analysis.usage import Usage, total_of
from goodstream.dashboard.prometheus import Exporter
from goodstream.deploy.charts import fleet_charts
from goodstream.deploy.prometheus.grafana import dashboard_json
from goodstream.deploy.prometheus.rules import rules_yaml
from goodstream.ingest.schedulers.pods import allocations_in
from goodstream.pipeline.sinks.monitoring import MonitoringSink
from goodstream.pipeline.sinks.sink import snapshot_in
from goodstream.protos.archive_pb2 import AllocationDay
from goodstream.protos.stream_pb2 import Report
from goodstream.storage import layout
from goodstream.storage.allocations import dump_day
from goodstream.storage.bucket import open_bucket
from goodstream.storage.results import Results
from support.bucket import dashboard, store_job
from support.scrapes import AWKWARD_NAMES, samples, store, store_every_figure
from support.services.recorded_points import as_prometheus, recorded_series
from support.simulated.alert_story import START, heartbeats, job, story
from support.simulated.schedulers import MIDNIGHT, pod, status
from support.simulated.simulator import SimulatedJob

FOLDER = Path(__file__).parents[2] / "deploy/prometheus"
RULES, GRAFANA = FOLDER / "alerts.yml", FOLDER / "grafana.json"

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")


def promtool(*arguments, stdin=None):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_shipped_files_are_current():
    advice = "run python -m goodstream.deploy.prometheus"
    assert RULES.read_text() == rules_yaml(), advice
    assert GRAFANA.read_text() == dashboard_json(), advice


LOST_NODE = status(5, 90, 137, disruption="DeletionByPodGC")


@needs_promtool
def test_promtool_finds_no_fault_in_the_rules_or_the_metrics(tmp_path):
    promtool("check", "rules", "--lint-fatal", RULES)
    for name in AWKWARD_NAMES:
        store_every_figure(tmp_path, name, START)
    failed = next(allocations_in(pod("a", node="n1") | {"status": LOST_NODE}))
    day = layout.allocations(layout.day_of(MIDNIGHT))
    open_bucket(tmp_path).write(day, dump_day(AllocationDay(allocations=[failed])))
    text = Exporter(str(tmp_path), Prices(["2"])).scrape(min(START, MIDNIGHT))
    assert b'goodstream_host_hardware_failures{host="n1"} 1.0' in text
    promtool("check", "metrics", stdin=text)


def selector(name, labels):
    return name + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}"


def check_alerts(folder, ticks, firing, failed_scrapes=(), damaged=()):
    """Scrapes a bucket each minute as the ticks reach it. `firing` is by minute and alert."""
    by_minute = defaultdict(list)
    for snapshot in map(snapshot_in, ticks):
        by_minute[(snapshot.as_of - START) // 60].append(snapshot)
    exporter = Exporter(str(folder))
    values = defaultdict(lambda: ["stale"] * (max(firing) + 1))
    for minute in range(1, max(firing) + 1):
        store(folder, *by_minute[minute])
        if minute in damaged:
            (folder / "jobs/torn.json").write_text("{")
        else:
            (folder / "jobs/torn.json").unlink(missing_ok=True)
        if minute not in failed_scrapes:
            for name, labels, value, *_ in samples(exporter.scrape(START + 60 * minute)):
                values[selector(name, labels)][minute] = str(value)

    def expected(rule, subject):
        # Each rule's result has at most one label, which is the first that it groups by.
        label = re.search(r"by \((\w+)\)", rule["expr"])
        texts = {k: re.sub("{{.*}}", subject or "", v) for k, v in rule["annotations"].items()}
        labels = rule["labels"] | ({label[1]: subject} if subject else {})
        return {"exp_labels": labels, "exp_annotations": texts}

    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    rules = {rule["alert"].removeprefix("Goodstream"): rule for rule in rules}
    assert set().union(*firing.values()) <= set(rules)
    case = {
        "interval": "1m",
        "input_series": [{"series": key, "values": " ".join(row)} for key, row in values.items()],
        "alert_rule_test": [
            {
                "eval_time": f"{minute}m",
                "alertname": rule["alert"],
                "exp_alerts": [expected(rule, subject) for subject in alerts.get(name, ())],
            }
            for minute, alerts in firing.items()
            for name, rule in rules.items()
        ],
    }
    (folder / "test").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", folder / "test")


@needs_promtool
@pytest.mark.slow
def test_alerts_open_and_close_as_in_cloud_monitoring(tmp_path):
    firing = {
        3: {"Diverged": ["troubled"]},
        30: {"Diverged": ["troubled"], "Slow": ["troubled"]},
        77: {"LowGoodput": ["poor", "poor-no-windows"], "JobDown": ["abandoned"]},
        102: {"LowGoodput": ["abandoned"], "JobDown": ["abandoned"], "Rejects": ["events"]},
        # The snapshot of the abandoned job still says that it is down.
        135: {"JobUnreported": ["vanished"]},
        215: {"PipelineSilent": [None]},
        255: {"PipelineSilent": [None]},
        262: {},
    }
    check_alerts(tmp_path, story(), firing)


@needs_promtool
@pytest.mark.slow
def test_no_frozen_snapshot_alerts_for_ever(tmp_path):
    ticks = [
        *job("vanished", (5, "training", 1)),
        *job("failed", (70, "failed", 0)),
        *heartbeats(range(1, 740)),
        *heartbeats([740], last_reject_at=START + 740 * 60, stopped=True),
    ]
    firing = {
        75: {"JobUnreported": ["vanished"], "JobDown": ["failed"], "LowGoodput": ["failed"]},
        720: {"JobUnreported": ["vanished"]},
        730: {},
        745: {"Rejects": ["events"], "PipelineSilent": [None]},
        755: {"PipelineSilent": [None]},
    }
    check_alerts(tmp_path, ticks, firing)


@needs_promtool
def test_alerts_outlast_one_failed_scrape_and_tell_of_many_or_of_damage(tmp_path):
    ticks = [*job("dead", (55, "down", 0)), *heartbeats(range(1, 56))]
    down = {"JobDown": ["dead"]}
    firing = {
        10: down,
        11: down,
        26: down | {"PipelineSilent": [None]},
        36: down | {"DamagedObjects": ["job"]},
        41: down,
    }
    check_alerts(tmp_path, ticks, firing, {10, *range(20, 27)}, damaged=range(30, 40))


@needs_promtool
@pytest.mark.parametrize("chips", [(0, 8, 64, 16), (0, 0, 0, 0)], ids=["by chips", "without chips"])
def test_both_fleet_charts_show_the_goodput_of_usage(tmp_path, chips):
    """One job trains, one went down half an hour ago, one is slow to start, one has no steps."""
    jobs = [SimulatedJob(name, start=time.time() - 4_000, step_seconds=20) for name in "abcd"]
    jobs[0].start().train(190)
    jobs[1].start().train(100).crash(1_800)
    jobs[2].start(init=2_000).train(90)
    jobs[3].start(init=3_800)
    for each, count in zip(jobs, chips, strict=True):
        store_job(tmp_path, each, chips=count)
    snapshots = Results(str(tmp_path)).jobs()
    percent = total_of(Usage.of(each.windows[3_600]) for each in snapshots).goodput_percent
    assert 0 < percent < 100

    scraped = samples(Exporter(str(tmp_path)).scrape(time.time()))
    series = [(name, labels, value) for name, labels, value, *_ in scraped]
    sink = MonitoringSink("my-proj", essential=True)
    for each in recorded_series(sink, *(Report(job=snapshot) for snapshot in snapshots)):
        series.append((*as_prometheus(each), each.points[0].value.double_value))
    case = {
        "interval": "1m",
        "input_series": [
            {"series": selector(name, labels), "values": str(value)}
            for name, labels, value in series
        ],
        "promql_expr_test": [
            {
                "expr": f"abs(({fleet_charts(dialect)[0].queries[0]}) - {percent}) < bool 1e-6",
                "exp_samples": [{"labels": "{}", "value": 1}],
            }
            for dialect in (PROMETHEUS, CloudMonitoring("events"))
        ],
    }
    (tmp_path / "test").write_text(json.dumps({"tests": [case]}))
    promtool("test", "rules", tmp_path / "test")


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    """Asks a Prometheus that has the shipped rules and has scraped `goodstream dashboard`."""
    bucket, home = tmp_path_factory.mktemp("bucket"), tmp_path_factory.mktemp("prometheus")
    store_every_figure(bucket, "frozen", time.time() - 3_600)
    for name in ["a", *AWKWARD_NAMES]:
        store_every_figure(bucket, name, time.time())

    def query(expression):
        with urlopen(f"http://{host}/api/v1/query?{urlencode({'query': expression})}") as answer:
            result = json.load(answer)["data"]["result"]
        return [(each["metric"], float(each["value"][1])) for each in result]

    with dashboard(bucket) as address, (home / "log").open("w") as log:
        target = {"job_name": "any", "static_configs": [{"targets": [urlsplit(address).netloc]}]}
        settings = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [target],
        }
        (home / "config").write_text(json.dumps(settings))
        command = ["prometheus", f"--config.file={home}/config", f"--storage.tsdb.path={home}/data"]
        with subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], stderr=log) as server:
            try:
                wait_for(lambda: "Server is ready" in (home / "log").read_text())
                host = re.search(r"Listening on.*address=(\S+)", (home / "log").read_text())[1]
                wait_for(lambda: query("up == 1"))
                yield query
            finally:
                server.kill()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@needs_prometheus
@pytest.mark.slow
def test_prometheus_scrapes_every_job_and_evaluates_the_rules(query):
    found = query('goodstream_job_goodput_percent{window="1h", job="any"}')
    by_name = {labels["job_name"]: value for labels, value in found}
    assert by_name == dict.fromkeys(["a", "frozen", *AWKWARD_NAMES], 1)
    wait_for(lambda: query('ALERTS{alertname="GoodstreamRejects", alertstate="firing"}'))


@needs_prometheus
@pytest.mark.slow
def test_every_query_of_the_grafana_dashboard_finds_figures(query):
    definition = json.loads(GRAFANA.read_text())
    chosen = {}
    for variable in definition["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert "a" in [labels[label] for labels, _ in query(metric)]
        chosen[variable["name"]] = "a"
    results = {}
    for panel in definition["panels"]:
        for target in panel.get("targets", ()):
            found = results[panel["title"]] = query(Template(target["expr"]).substitute(chosen))
            legends = {
                re.sub(
                    r"{{(\w+)}}", lambda key, labels=labels: labels[key[1]], target["legendFormat"]
                )
                for labels, _ in found
            }
            assert len(legends) == len(found) > 0, panel["title"]
    # The frozen job is left out of the fleet.
    assert ({"state": "training"}, 1 + len(AWKWARD_NAMES)) in results["Jobs by state"]
    assert results["Goodput of current jobs, last hour (%)"] == [({}, 100)]
    assert results["Time lost to failures, whole run (s)"] == [
        ({"job_name": "a", "reason": "x"}, 1)
    ]
