import base64
import json

import pytest

from goodstream.ci.history import History
from goodstream.protos.events_pb2 import EventBatch
from support.ci import START, case, junit
from support.gate import on_github
from support.in_process import goodstream

SCHEDULED = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_EVENT_NAME": "schedule",
    "GITHUB_REF": "refs/heads/main",
    "GITHUB_RUN_ID": "77",
    "GITHUB_SHA": "abc",
}


@pytest.fixture
def publish(tmp_path):
    def publish(reports, *flags, env=None):
        for name, xml in reports.items():
            (tmp_path / f"test-results-{name}.xml").write_text(xml)
        flags = ("--destination", tmp_path / "events.jsonl", *flags)
        result = goodstream("publish-tests", tmp_path, *flags, env=env)
        for path in tmp_path.glob("*.xml"):
            path.unlink()
        return result

    return publish


def histories(folder):
    found = {}
    for line in (folder / "events.jsonl").read_text().splitlines():
        event = EventBatch.FromString(base64.b64decode(json.loads(line)["event_batch"])).ci_shard
        found.setdefault(event.flavor, History()).add([event])
    return found


def test_the_run_time_joins_shards_and_a_later_report_replaces_its_shard(publish, tmp_path):
    flags = ("--run-time", START, "--expected-shards", 2)
    first = publish({"tpu-unit-1": junit(case("a", 9), case("b", 5, "<skipped/>"))}, *flags)
    publish({"tpu-unit-1": junit(case("a", 1)), "tpu-unit-2": junit(case("c", 2))}, *flags)

    assert first.returncode == 0
    assert first.stdout == "tpu-unit: published 1 of 2 shards, 1 passed in 9.00 s\n"
    assert histories(tmp_path)["tpu-unit"].totals() == [(START, 3)]


def test_github_reruns_replace_a_shard_and_pull_requests_stay_out(publish, tmp_path):
    publish({"u-2": junit(case("b", 3))}, env=SCHEDULED | {"GITHUB_RUN_ATTEMPT": "2"})
    publish({"u-1": junit(case("a", 1)), "u-2": junit(case("b", 9))}, env=SCHEDULED)
    other = SCHEDULED | {"GITHUB_EVENT_NAME": "pull_request_target", "GITHUB_RUN_ID": "78"}
    result = publish({"u-1": junit(case("a", 50))}, env=other)

    assert "the baseline will not change" in result.stderr
    [run] = histories(tmp_path)["u"].runs
    assert (run.commit, run.seconds) == ("abc", {"m.C.a": 1, "m.C.b": 3})


def test_a_push_to_main_enters_the_baseline_and_a_merge_queue_does_not(publish, tmp_path):
    publish({"u-1": junit(case("a", 1))}, env=on_github("push", 1))
    publish({"u-1": junit(case("a", 50))}, env=on_github("merge_group", 2))
    assert histories(tmp_path)["u"].usual_seconds() == {"m.C.a": 1}


@pytest.mark.parametrize("env", [{}, SCHEDULED], ids=["local", "schedule"])
def test_a_corrupt_report_is_named_and_spoils_only_its_flavor(publish, tmp_path, env):
    good = junit(case("a", 1))
    result = publish({"cpu-1": good, "cpu-2": good[:-9], "gpu-1": good}, env=env)

    assert result.returncode == 2
    assert "test-results-cpu-2.xml' is corrupt" in result.stderr
    usual = {flavor: history.usual_seconds() for flavor, history in histories(tmp_path).items()}
    assert usual == {"cpu": {}, "gpu": {"m.C.a": 1}}


@pytest.mark.parametrize(
    ("reports", "flags", "cause"),
    [
        ({}, [], "no JUnit reports"),
        ({"u-1": junit()}, ["--flavor", "a::b"], "flavor 'a::b'"),
        ({"u-1": junit()}, ["--destination", "projects/p"], "is not a topic"),
        ({"u-1": junit()}, ["--destination", "/dev/null/events"], "cannot write"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(publish, reports, flags, cause):
    result = publish(reports, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
