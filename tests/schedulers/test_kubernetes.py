"""`collect kubernetes` against a real API server, with only the roles of the shipped manifest."""

import os
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from goodstream.results import Jobs
from support.commands import goodstream
from support.launched import run
from support.services.kubernetes import can_run, kubernetes_cluster
from support.services.local_mode import eventually, started
from support.simulated.schedulers import MIDNIGHT, pod, status

pytestmark = pytest.mark.skipif(
    not (can_run() or os.environ.get("NEEDS_SCHEDULERS")), reason="no kube-apiserver"
)

MANIFEST = Path(__file__).parents[2] / "deploy/schedulers/collector.yaml"
PODS = "/api/v1/namespaces/default/pods"
# The kernel kills its whole container, so it cannot say why.
TRAINER_IN_A_POD = """
import os, socket, time
from goodstream.trainers import GoodputConfig, goodput_job

socket.gethostname = lambda: "wrapped-0"
with goodput_job(GoodputConfig(run_name="llama")) as recorder:
    for step in range(20):
        recorder.record_step_start_time(step)
        time.sleep(0.1)
    recorder.flush()
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes_cluster(tmp_path_factory.mktemp("kubernetes")) as running:
        for each in yaml.safe_load_all(MANIFEST.read_text()):
            version, namespace = each["apiVersion"], each["metadata"].get("namespace")
            path = "/api/v1" if version == "v1" else f"/apis/{version}"
            path += f"/namespaces/{namespace}" if namespace else ""
            running.ask("POST", f"{path}/{each['kind'].lower()}s?fieldValidation=Strict", each)
        yield running


def environment_of(cluster, account):
    path = f"/api/v1/namespaces/goodstream/serviceaccounts/{account}/token"
    return cluster.config_for(cluster.ask("POST", path, {"spec": {}})["status"]["token"])


def now():
    return int(time.time()) - MIDNIGHT


class Pods:
    """Keeps its own account of each job's chip-seconds."""

    def __init__(self, cluster):
        self._cluster, self._starts, self.held = cluster, {}, {}

    def start(self, name, job):
        waiting = pod(name, 0, f"Job/{job}", 4, f"node-{name}", "default")
        del waiting["metadata"]["uid"], waiting["metadata"]["creationTimestamp"]
        self._cluster.ask("POST", PODS, waiting)
        self._starts[name] = job, now()
        self._cluster.ask("PATCH", f"{PODS}/{name}/status", {"status": status(now())})

    def end(self, name, **ending):
        (job, start), end = self._starts[name], now()
        self._cluster.ask(
            "PATCH", f"{PODS}/{name}/status", {"status": status(start, end, **ending)}
        )
        self.held[f"default/{job}"] = self.held.get(f"default/{job}", 0) + 4 * (end - start)

    def delete(self, name):
        self._cluster.ask("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")


def snapshots(folder):
    try:
        return {each["job"]: each for each in Jobs.from_logs(folder).snapshots()}
    except ValueError:
        return {}


def await_states(folder, **states):
    def has_them():
        found = snapshots(folder)
        return all(found.get(f"default/{job}", {}).get("state") == states[job] for job in states)

    eventually(has_them)


def test_nothing_is_doubled_or_lost_across_restarts_outages_and_an_expired_watch(cluster, tmp_path):
    events, pods = tmp_path / "events", Pods(cluster)
    collect = "collect", "kubernetes", "--destination", f"{events}/", "--interval", 1
    environment = environment_of(cluster, "collector")
    pods.start("early", "early")
    with started(*collect, env=environment):
        for name in "done", "oom", "deleted", "lost", "vanished", "late", "set-0", "set-1":
            pods.start(name, name.partition("-")[0])
        await_states(events, early="running", set="running")
        # It is gone before any listing could show how it ended.
        pods.end("done")
        pods.delete("done")
        await_states(events, done="finished")
    pods.end("oom", code=137, why="OOMKilled")

    with started(*collect, env=environment, stderr=subprocess.PIPE) as collector:
        await_states(events, oom="failed")
        pods.end("set-0", code=143)
        pods.end("set-1", code=143, disruption="PreemptionByScheduler")
        pods.delete("deleted")
        await_states(events, set="down", deleted="cancelled")

        # The destination is away for a while.
        events.rename(tmp_path / "away")
        events.symlink_to(events)
        pods.end("early", code=137, reason="DeadlineExceeded")
        pods.delete("early")
        assert b"cannot write" in collector.stderr.readline() + collector.stderr.readline()
        events.unlink()
        (tmp_path / "away").rename(events)
        await_states(events, early="down")

        # The server forgets the changes that the collector has missed.
        collector.send_signal(signal.SIGSTOP)
        time.sleep(3)
        pods.end("lost", code=137, disruption="DeletionByPodGC")
        pods.delete("vanished")
        cluster.stop("kube-apiserver")
        cluster.start_server()
        collector.send_signal(signal.SIGCONT)
        await_states(events, lost="failed", vanished="failed")

        for name in "set-2", "set-3":
            pods.start(name, "set")
        time.sleep(2)
        for name in "set-2", "set-3", "late":
            pods.end(name)
        await_states(events, set="finished", late="finished")
        collector.terminate()
        assert collector.wait(60) == 0

    assert goodstream(*collect, "--once", env=environment).returncode == 0
    found = snapshots(events)
    assert {job[8:]: (each["last_failure"] or {}).get("reason") for job, each in found.items()} == {
        **{"done": None, "late": None, "oom": "out_of_memory", "early": "time_limit"},
        **{"set": "preempted", "deleted": "cancelled", "lost": "hardware", "vanished": "unknown"},
    }
    assert found["default/lost"]["last_failure"]["host"] == "node-lost"
    assert "not watched" in found["default/vanished"]["last_failure"]["evidence"]
    rows = {each["group"]: each for each in Jobs.from_logs(events).usage()}
    for job, held in pods.held.items():
        assert 3_600 * rows.get(job, {}).get("chip_hours", 0) == pytest.approx(held, abs=0.01), job
    assert rows["default/set"]["interruptions"] == 1


def test_a_trainer_in_a_pod_takes_its_chips_queue_time_and_ending(cluster, path):
    waiting = pod("wrapped", 0, "Job/wrapped", 8, "node-7", "default")
    del waiting["metadata"]["uid"], waiting["metadata"]["creationTimestamp"]
    waiting["spec"]["hostname"] = "wrapped-0"
    created = cluster.ask("POST", PODS, waiting)["metadata"]["creationTimestamp"]
    time.sleep(2)
    start = now()
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "GOODSTREAM_DESTINATION": str(path)}
    run(sys.executable, "-c", TRAINER_IN_A_POD, env=variables, status=-signal.SIGKILL)
    end = now() + 1
    cluster.ask("PATCH", f"{PODS}/wrapped/status", {"status": status(start, end, 137, "OOMKilled")})
    collect = "collect", "kubernetes", "--once", "--namespace", "default", "--destination", path
    assert goodstream(*collect, env=environment_of(cluster, "collector")).returncode == 0

    jobs = Jobs.from_logs(path)
    rows, snapshot = (
        {each["group"]: each for each in jobs.usage()},
        jobs.snapshot("llama", time.time() + 600),
    )
    assert "default/wrapped" not in rows
    assert 3_600 * rows["llama"]["chip_hours"] == pytest.approx(8 * (end - start))
    queued = MIDNIGHT + start - datetime.fromisoformat(created).timestamp()
    assert 3_600 * rows["llama"]["queued_hours"] == pytest.approx(queued, abs=0.01)
    assert rows["llama"]["goodput_percent"] > 0
    failure = snapshot["last_failure"]
    assert (snapshot["settings"]["chips"], failure["reason"], failure["host"]) == (
        8,
        "out_of_memory",
        "node-7",
    )
    assert [each["reason"] for each in jobs.failures() if each["job"] == "llama"] == [
        "out_of_memory"
    ]


def test_an_account_without_the_role_is_told_what_it_lacks(cluster, tmp_path):
    account = {"metadata": {"name": "nobody"}}
    cluster.ask("POST", "/api/v1/namespaces/goodstream/serviceaccounts", account)
    collect = "collect", "kubernetes", "--once", "--destination", tmp_path
    done = goodstream(*collect, env=environment_of(cluster, "nobody"))
    assert (done.returncode, "allowed to list and watch pods" in done.stderr) == (2, True)
