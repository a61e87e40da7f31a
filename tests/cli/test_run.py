import time

import pytest

from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from goodstream.local.monitoring import MonitoringEndpoint
from goodstream.local.points import read_points
from support.commands import goodstream
from support.services.local_mode import FAST, eventually, publish, started
from support.streaming import training


@pytest.mark.slow
def test_run_reads_a_subscription_into_both_sinks_until_it_is_stopped(tmp_path):
    flags = ["--subscription", SUBSCRIPTION, "--bucket", str(tmp_path / "new"), "--windows", "90s"]
    with Broker(tmp_path) as broker, MonitoringEndpoint(tmp_path) as monitoring:
        publish(broker.host, TOPIC, *(data for _, data in training("a", time.time() - 60, 60)))
        hosts = {"PUBSUB_EMULATOR_HOST": broker.host, "GOODSTREAM_MONITORING_HOST": monitoring.host}
        with started("run", *flags, *FAST, "--runner", "DirectRunner", env=hosts) as process:
            eventually(lambda: read_points(monitoring.host, "job/elapsed_seconds", window="90s"))
            process.terminate()
            assert process.wait(120) == 0
    assert (tmp_path / "new/jobs/a.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--subscription", TOPIC], "is not like projects/PROJECT/subscriptions/NAME"),
        (["--subscription", SUBSCRIPTION, "--tick-second", "5"], "nor Beam takes --tick-second 5"),
        (["--subscription", SUBSCRIPTION, "--runner", "FlinkRunner"], "only DirectRunner and"),
        (["--subscription", SUBSCRIPTION, "--metrics", "few"], "neither all nor essential"),
        (
            ["--subscription", SUBSCRIPTION, "--metrics=essential", "--workload-metrics=us-east4"],
            "beyond the 25",
        ),
    ],
)
@pytest.mark.slow
def test_mistakes_are_named(tmp_path, flags, message):
    with Broker(tmp_path) as broker:
        env = {"PUBSUB_EMULATOR_HOST": broker.host}
        result = goodstream("run", "--bucket", tmp_path, *flags, env=env)
    assert result.returncode == 2
    assert message in result.stderr
