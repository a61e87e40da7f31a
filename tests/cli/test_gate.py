import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.history import History
from support.ci import HOUR, START, case, junit, shard
from support.commands import goodstream
from support.gate import gate, on_github, run_on
from support.services.local_mode import eventually, up

USUAL = junit(case("a", 100), case("b", 10))
SLOW = junit(case("a", 200), case("b", 10))
PLAIN = {"unit::m.C.a": 100, "unit::m.C.b": 10, "gpu::m.C.a": 100, "unit::bad": -1, "old": 3}


@pytest.fixture
def plain(tmp_path):
    (tmp_path / "plain.json").write_text(json.dumps(PLAIN))
    return tmp_path / "plain.json"


def test_a_flag_gives_the_time_the_usual_range_and_the_limit(plain):
    done = gate({"unit-1": SLOW}, "--baseline", plain)
    assert done.returncode == 1
    assert "2, such as 'unit::bad'" in done.stderr
    assert done.stdout.splitlines() == [
        "Flavor unit: 2 passed in 210.0 s (usually 110.0 s, limit 410.0 s)",
        "  error: m.C.a is slow: 200.0 s, usually 100.0 s (100.0 to 100.0 s), limit 120.0 s",
        "FAIL: tests are slower than on main",
    ]


@pytest.mark.slow
def test_history_builds_up_in_a_file(tmp_path):
    file = tmp_path / "new" / "baseline.json"
    flags = ("--baseline", file, "--save-baseline", file)
    first = gate({"unit-1": USUAL}, *flags, "--run-time", START, "--json")
    assert (first.returncode, "no baseline yet" in first.stderr) == (0, True)
    suite = json.loads(first.stdout)["suites"]["unit"]
    assert (suite["passed"], suite["passed_seconds"]) == (2, 110)
    assert (suite["slow_tests"], suite["suite_failed"]) == ([], False)

    unfit = junit(case("a", 104), case("b", 900, "<failure/>"), case("c", 900, "<skipped/>"))
    assert gate({"unit-1": unfit}, *flags, "--run-time", START + HOUR).returncode == 0
    # Without --baseline nothing is judged, but the file still keeps what it had.
    gate({"gpu-1": SLOW}, "--save-baseline", file, "--run-time", START + HOUR)
    saved = {key: value for key, value in json.loads(file.read_text()).items() if "::" in key}
    assert saved == {"unit::m.C.a": 102, "unit::m.C.b": 10, "gpu::m.C.a": 200, "gpu::m.C.b": 10}
    # A re-run is not judged against its own first attempt.
    for _ in range(2):
        assert gate({"unit-1": SLOW}, *flags, "--run-time", START + 2 * HOUR).returncode == 1


@pytest.mark.parametrize(
    ("env", "flags", "status", "saves"),
    [
        (None, ["--warn-only"], 0, True),
        (on_github("pull_request"), [], 1, False),
        (on_github("schedule"), [], 0, True),
        (on_github("push"), [], 0, True),
        (on_github("merge_group"), [], 1, False),
        (on_github("push", ref="refs/heads/feature"), [], 1, False),
        (on_github("push", ref="refs/tags/v1"), [], 0, False),
        (on_github("workflow_dispatch"), [], 0, False),
        (on_github("pull_request_target"), [], 1, False),
    ],
    ids=["warn-only", "pull", "schedule", "push", "queue", "branch", "tag", "dispatch", "target"],
)
def test_who_fails_and_who_saves(plain, tmp_path, env, flags, status, saves):
    saved = tmp_path / "saved.json"
    done = gate({"unit-1": SLOW}, "--baseline", plain, "--save-baseline", saved, *flags, env=env)
    assert (done.returncode, saved.exists()) == (status, saves)
    assert ("::error " in done.stdout) is bool(status)
    assert "m.C.a is slow" in done.stdout


def test_a_run_that_lacks_a_shard_is_judged_but_not_charted(plain, tmp_path):
    reports = {
        "unit-1": junit(case("a", 200), case("new", 900)),
        "gpu-1": junit(case("a", 100)),
        "gpu-2": junit(case("z", 1.5)),
    }
    totals = tmp_path / "totals.json"
    flags = ("--expected-shards", 2, "--output-benchmark", totals, "--json")
    done = gate(reports, "--baseline", plain, *flags)
    unit = json.loads(done.stdout)["suites"]["unit"]
    assert (done.returncode, unit["slow_tests"], unit["suite_failed"]) == (1, ["m.C.a"], True)
    assert "a shard is missing (found 1 of 2)" in done.stderr
    assert json.loads(totals.read_text()) == [
        {"name": "Total GPU Tests Duration", "unit": "sec", "value": 101.5},
        {"name": "Total GPU Tests Count", "unit": "count", "value": 2},
    ]


def test_fewer_shards_than_expected_fail_without_the_plugin_too(plain):
    done = gate({"unit-1": USUAL}, "--baseline", plain, "--expected-shards", 2)
    assert (done.returncode, "reports of 1 of 2 shards" in done.stdout) == (1, True)


def test_fewer_shards_than_main_had_pass_as_a_part(tmp_path):
    file = tmp_path / "baseline.json"
    gate({"unit-1": USUAL, "unit-2": junit(case("c", 1))}, "--save-baseline", file)
    done = gate({"unit-1": USUAL}, "--baseline", file)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        0,
        "PASS, but it judged only a part of unit",
    )


@pytest.mark.parametrize(("flags", "status"), [([], 2), (["--warn-only"], 0)])
def test_a_corrupt_report_is_named_and_saves_nothing_for_its_flavor(plain, flags, status):
    reports = {"unit-1": junit(case("new", 5)), "unit-2": USUAL[:-9], "gpu-1": SLOW}
    done = gate(
        reports, "--baseline", plain, "--save-baseline", plain, *flags, env=on_github("push")
    )
    assert done.returncode == status
    assert "test-results-unit-2.xml' is corrupt" in done.stderr
    assert "m.C.a is slow" in done.stdout
    on_pull_request = gate(reports, env=on_github("pull_request")).stdout
    assert re.search(r"^::error .*unit-2.xml' is corrupt", on_pull_request, re.MULTILINE)
    saved = json.loads(plain.read_text())
    assert ("unit::m.C.new" in saved, "gpu::m.C.b" in saved) == (False, True)


@pytest.mark.parametrize("content", ["", "[1]", '{"goodstream": {"version": 99}}'])
def test_a_baseline_that_cannot_be_read_exits_2_and_stays(plain, content):
    plain.write_text(content)
    done = gate({"unit-1": USUAL}, "--baseline", plain, "--save-baseline", plain, "--warn-only")
    assert (done.returncode, plain.read_text()) == (2, content)
    assert "plain.json: the baseline" in done.stderr


@pytest.mark.parametrize("env", [None, on_github("schedule")], ids=["local", "schedule"])
@pytest.mark.parametrize(
    ("reports", "cause"),
    [({}, "no JUnit reports"), ({"unit-1": junit(case("a", 1, "<skipped/>"))}, "nothing to judge")],
    ids=["no report", "no test"],
)
def test_nothing_to_judge_is_no_pass(plain, reports, cause, env):
    done = gate(reports, "--baseline", plain, env=env)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_names_stay_text_and_output_stays_within_githubs_limits(tmp_path):
    hostile = "x[\n::error::owned 100% <img src=x> | `a` *b* [c](d) ##[error]]"
    names = [f"{hostile}{n}{'<' * 800}" for n in range(400)]
    (tmp_path / "b.json").write_text(json.dumps({f"unit::m.C.{name}": 1 for name in names}))
    summary = tmp_path / "summary.md"
    summary.write_text("from another command\n")
    done = gate(
        {"unit-1": junit(*(case(name, 99) for name in names))},
        *("--baseline", tmp_path / "b.json"),
        env=on_github("pull_request") | {"GITHUB_STEP_SUMMARY": str(summary)},
    )
    commands = [line for line in done.stdout.splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == 10
    assert all(line.startswith("::error title=Test durations (") for line in commands)
    assert "x[%0A::error::owned 100%25" in commands[1]
    assert "392 more" in commands[-1]
    assert not any("##[" in line for line in done.stdout.splitlines() if line not in commands)
    assert 2**20 - 5000 < summary.stat().st_size <= 2**20
    items = re.findall(r"<code>(.*)</code>", summary.read_text())
    assert len(items) > 100
    assert not set("<>|`*[]\n") & set("".join(items))


@pytest.mark.slow
def test_main_feeds_the_gate_through_the_pipeline(tmp_path):
    with up(tmp_path) as services:
        baseline = tmp_path / "bucket" / "baselines" / "unit.json"

        def publish(reports, event, run_id):
            env = services.env | on_github(event, run_id)
            assert run_on("publish-tests", reports, env=env).returncode == 0

        for run_id, seconds in enumerate([98, 104, 100], 1):
            shards = {"unit-1": junit(case("a", seconds)), "unit-2": junit(case("b", run_id))}
            publish(shards, "schedule", run_id)
        eventually(lambda: baseline.exists() and '"unit::m.C.b":2.0' in baseline.read_text())
        from_main = baseline.read_bytes()

        for seconds, status in [(110, 0), (160, 1)]:
            shards = {"unit-1": junit(case("a", seconds)), "unit-2": junit(case("b", 2))}
            done = gate(shards, "--baseline", tmp_path / "bucket", env=on_github("pull_request", 9))
            assert done.returncode == status
            publish(shards, "pull_request", 9)
        assert "160.0 s, usually 100.0 s (98.0 to 104.0 s)" in done.stdout
        # Stopping drains the pipeline, so it has read the pull request's events.
        assert services.stop() == 0
        assert baseline.read_bytes() == from_main


@pytest.mark.parametrize(
    ("event", "branch", "default", "settings", "saved"),
    [
        ("schedule", "master", None, "", True),
        ("schedule", "develop", "develop", "", True),
        ("push", "main", "main", "baseline_events = ['schedule']", False),
        ("push", "trunk", "trunk", "", True),
        ("push", "main", "trunk", "", False),
        ("push", "stable", "main", "baseline_branch = 'stable'", True),
    ],
)
def test_which_runs_are_saved(tmp_path, event, branch, default, settings, saved):
    config, payload, file, output = (tmp_path / name for name in "abcd")
    config.write_text(f"[tool.goodstream.gate]\n{settings}")
    payload.write_text(json.dumps({"repository": {"default_branch": default}} if default else {}))
    env = on_github(event) | {"GITHUB_REF": f"refs/heads/{branch}"}
    env |= {"GITHUB_EVENT_PATH": str(payload), "GITHUB_OUTPUT": str(output)}
    done = gate({"unit-1": USUAL}, "--save-baseline", file, "--config", config, env=env)
    assert (output.exists(), "baseline_events" in done.stderr) == (saved, not saved)
    assert saved == (file.exists() and "unit::m.C.a" in json.loads(file.read_text()))


def test_a_run_from_the_future_is_refused_and_one_that_was_saved_is_dropped(tmp_path):
    file, ahead = tmp_path / "baseline.json", time.time() + 365 * 86_400
    done = gate({"unit-1": SLOW}, "--save-baseline", file, "--run-time", ahead)
    assert (done.returncode, "in the future" in done.stderr, file.exists()) == (2, True, False)
    history = History()
    history.add([shard(0, {"m.C.a": 100}), shard((ahead - START) / HOUR, {"m.C.a": 200})])
    file.write_bytes(dump_baseline({"unit": history}))
    done = gate({"unit-1": SLOW}, "--baseline", file, "--save-baseline", file)
    assert (done.returncode, "is left out: it is dated" in done.stderr) == (1, True)
    assert load_baseline(file.read_bytes())["unit"].runs[-1].time < time.time()


def test_gates_that_save_at_once_keep_every_flavor(tmp_path):
    file, many = tmp_path / "baseline.json", junit(*(case(str(n), 1) for n in range(5_000)))
    runs = [{f"{flavor}-1": many} for flavor in "abcd"]
    flags = "--baseline", file, "--save-baseline", file
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda each: gate(each, *flags, run=goodstream).returncode, runs))
    assert sorted(load_baseline(file.read_bytes())) == list("abcd")


def test_a_cpu_flavor_fails_on_a_clear_slowdown_unless_the_policy_only_reports_it(tmp_path):
    baseline, config = tmp_path / "b.json", tmp_path / "gate.toml"
    baseline.write_text('{"linux-cpu::m.C.a": 20}')
    done = gate({"linux-cpu-1": SLOW}, "--baseline", baseline)
    assert (done.returncode, "error: m.C.a is slow" in done.stdout) == (1, True)

    config.write_text("[tool.goodstream.gate]\nreport_only_flavors = ['CPU']")
    done = gate({"linux-cpu-1": SLOW}, "--baseline", baseline, "--config", config)
    assert (done.returncode, "report_only_flavors has 'CPU'" in done.stdout) == (0, True)
    assert done.stdout.endswith("slower than on main in linux-cpu, which is not gated\n")


def test_retries_count_once_and_are_listed_as_flaky():
    failed = case("other_file", 9, "<error/>") + case("repeated", 9, "<failure/>")
    passed = case("repeated", 1) + case("surefire", 2, "<flakyFailure/>") + case("nan", "NaN")
    reports = {
        "unit-1": junit(failed, passed, case("broken", 9, "<failure/>"), suite="gradle"),
        "unit-2": junit(case("other_file", 4), case("rerun", 9), case("rerun", 8)),
    }
    suite = json.loads(gate(reports, "--json").stdout)["suites"]["unit"]
    assert (suite["passed"], suite["passed_seconds"]) == (4, 15)
    assert suite["flaky_tests"] == ["m.C.other_file", "m.C.repeated", "m.C.rerun", "m.C.surefire"]
    assert suite["untimed_tests"] == ["m.C.nan"]
