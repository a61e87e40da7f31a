"""Listings of pods. Times are in seconds."""

import json

import pytest

from goodstream.results import Jobs
from support.simulated.schedulers import HOUR, pod, pod_list, stamp, status


@pytest.fixture
def read(tmp_path):
    def read(*pods):
        (tmp_path / "pods.json").write_text(json.dumps(pod_list(list(pods)), indent=4))
        with pytest.warns(UserWarning, match="."):
            return Jobs.from_logs(tmp_path / "pods.json")

    return read


def ran(waiting, *times, **ending):
    return waiting | {"status": status(*times, **ending)}


def test_a_job_sets_hosts_are_one_job_that_waits_and_stops_once(read):
    def host(number, created):
        return pod(f"llama-{number}", created, "Job/llama-a", node=f"n{number}", jobset="llama")

    jobs = read(
        ran(host(0, 0), 100, 1_000, code=143),
        ran(host(1, 0), 120, 1_010, code=143, disruption="DeletionByTaintManager"),
        *(ran(host(number, 1_020), 1_500, 2_000) for number in (0, 2)),
    )
    (usage,), (failure,), (snapshot,) = jobs.usage(), jobs.failures(), jobs.snapshots()
    assert usage["group"] == "vision/llama"
    assert usage["chip_hours"] * HOUR == pytest.approx(4 * (900 + 890 + 1_000))
    assert usage["queued_hours"] * HOUR == pytest.approx(100 + 480)
    assert (failure["reason"], failure["host"]) == ("hardware", "n1")
    assert failure["hours_to_recover"] * HOUR == pytest.approx(500)
    assert (snapshot["state"], snapshot["settings"]["chips"]) == ("finished", 8)


@pytest.mark.parametrize(
    ("ending", "deleted", "reason"),
    [
        ({}, None, None),
        ({}, 900, None),
        ({"code": 1}, None, "unknown"),
        ({"code": 1}, 900, "unknown"),
        ({"code": 143}, 90, "cancelled"),
        ({"code": 139}, None, "killed"),
        ({"code": 137, "why": "OOMKilled"}, None, "out_of_memory"),
        ({"code": 143, "disruption": "PreemptionByScheduler"}, 90, "preempted"),
        ({"code": 0, "disruption": "EvictionByEvictionAPI"}, 90, "preempted"),
        ({"code": 137, "reason": "Evicted", "message": "low on memory"}, None, "out_of_memory"),
        ({"code": 137, "reason": "Evicted", "message": "ephemeral-storage"}, None, "disk_full"),
        ({"code": 137, "reason": "DeadlineExceeded"}, None, "time_limit"),
    ],
)
def test_each_ending_has_its_reason(read, ending, deleted, reason):
    ended = ran(pod("a", node="n1"), 10, 100, **ending)
    if deleted:
        ended["metadata"]["deletionTimestamp"] = stamp(deleted + 30) + "Z"
        ended["metadata"]["deletionGracePeriodSeconds"] = 30
    (snapshot,) = read(ended).snapshots()
    assert (snapshot["last_failure"] or {}).get("reason") == reason


def test_a_container_that_restarts_in_place_keeps_its_chips(read):
    restarted = ran(pod("a", node="n1"), 0, 500)
    (container,) = restarted["status"]["containerStatuses"]
    container["lastState"] = status(0, 200, 137, "OOMKilled")["containerStatuses"][0]["state"]
    container["state"]["terminated"]["startedAt"] = stamp(236) + "Z"
    jobs = read(restarted)
    assert [(e["reason"], e["hours_to_recover"]) for e in jobs.failures()] == [
        ("out_of_memory", 0.01)
    ]
    assert jobs.usage()[0]["chip_hours"] * HOUR == pytest.approx(2_000)
    assert jobs.snapshots()[0]["state"] == "finished"


def test_a_head_pod_without_chips_does_not_end_the_wait(read):
    head, worker = pod("head", 0, "Job/a", chips=0), pod("worker", 0, "Job/a")
    (usage,) = read(ran(head, 1, 2 * HOUR), ran(worker, HOUR, 2 * HOUR)).usage()
    assert (usage["queued_hours"], usage["chip_hours"]) == (1, 4)


def test_services_are_left_out_unless_they_hold_chips(read):
    pods = [pod("dns", 0, "ReplicaSet/dns", 0), pod("serve", 0, "ReplicaSet/serve", 1)]
    jobs = read(*(ran(each, 0, HOUR) for each in (*pods, pod("prepare", 0, "Job/prepare", 0))))
    hours = {e["group"]: (e["chip_hours"], e["hours_without_chips"]) for e in jobs.usage()}
    assert hours == {"vision/serve": (1, 0), "vision/prepare": (0, 1)}
