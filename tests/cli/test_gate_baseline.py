"""Which baselines the gate takes, and which runs move them."""

import json

import pytest

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.gate.acceptance import add_failed_run
from goodstream.ci.history import MAX_RUNS, History
from support.ci import HOUR, START, case, junit, shard
from support.commands import goodstream
from support.gate import gate, on_github
from support.services.cloud_storage import BUCKET, cloud_storage

USUAL = {"unit-1": junit(case("a", 100))}
SLOW = {"unit-1": junit(case("a", 200))}


def one_run_of_main():
    history = History()
    history.add([shard(0, {"m.C.a": 100})])
    return history


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "bucket/baselines/unit.json"
    file.parent.mkdir(parents=True)
    file.write_bytes(dump_baseline({"unit": one_run_of_main()}))
    return file


def saving(file, hour):
    return "--baseline", file, "--save-baseline", file, "--run-time", START + hour * HOUR


def usual(file):
    return json.loads(file.read_text())["unit::m.C.a"]


@pytest.mark.parametrize("name", ["bucket/baselines/unti.json", "buckte", "bucket/baselines", "."])
def test_a_mistyped_baseline_is_an_error_that_names_it(file, tmp_path, name):
    before = file.read_bytes()
    done = gate(SLOW, "--baseline", tmp_path / name, "--save-baseline", file, "--warn-only")
    assert (done.returncode, str(tmp_path / name) in done.stderr) == (2, True)
    assert file.read_bytes() == before


def test_an_unset_variable_or_another_json_file_is_no_baseline(tmp_path):
    assert gate(SLOW, "--baseline", "").returncode == 2
    (tmp_path / "package.json").write_text('{"name": "app"}')
    done = gate(SLOW, "--baseline", tmp_path / "package.json")
    assert (done.returncode, "package.json is no baseline" in done.stderr) == (2, True)


@pytest.mark.parametrize(("prefix", "status"), [("goodstream", 0), ("goodstraem", 2)])
def test_a_prefix_is_right_if_a_pipeline_writes_to_it(prefix, status):
    with cloud_storage() as server:
        env = {"STORAGE_EMULATOR_HOST": server.url}
        name = "goodstream/health.json"
        server.objects[name] = {"name": name}, b"{}"
        done = gate(SLOW, "--baseline", f"gs://{BUCKET}/{prefix}", env=env, run=goodstream)
    assert (done.returncode, f"gs://{BUCKET}/{prefix}" in done.stderr) == (status, True)


@pytest.mark.parametrize("place", ["new file", "file", "bucket"])
def test_a_first_run_passes_and_says_that_it_compared_nothing(file, tmp_path, place):
    flags = {
        "new file": saving(tmp_path / "new.json", 1),
        "file": ("--baseline", file),
        "bucket": ("--baseline", tmp_path / "bucket"),
    }
    done = gate({"gpu-1": SLOW["unit-1"]}, *flags[place], "--json")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        0,
        "PASS, but it compared nothing for gpu",
    )
    assert json.loads(done.stdout)["suites"]["gpu"]["compared"] == 0


def test_a_bucket_that_spells_the_flavor_otherwise_is_no_first_run(file, tmp_path):
    done = gate({"Unit-1": SLOW["unit-1"]}, "--baseline", tmp_path / "bucket")
    assert (done.returncode, "has 'Unit' as 'unit'" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("reports", "cause"),
    [
        ({"UNIT-1": SLOW["unit-1"]}, "has 'UNIT' as 'unit'"),
        ({"unit-1": junit(case("a", 200, classname="src.m.C"))}, "but none of its tests"),
    ],
    ids=["flavor", "tests"],
)
@pytest.mark.slow
def test_other_names_fail_until_main_has_saved_them(file, reports, cause):
    for hour in 1, 2:
        done = gate(reports, *saving(file, hour))
        assert (done.returncode, cause in done.stderr, str(file) in done.stderr) == (2, True, True)
    assert gate(reports, *saving(file, 3), env=on_github("push")).returncode == 0
    assert gate(reports, "--baseline", file).stdout.endswith("PASS\n")


def test_a_failed_run_is_kept_but_trying_again_does_not_pass(file):
    assert [gate(SLOW, *saving(file, hour)).returncode for hour in (1, 2)] == [1, 1]
    assert usual(file) == 100
    failures = load_baseline(file.read_bytes())["unit"].failed_runs
    assert [each.seconds for each in failures] == [{"m.C.a": 200}] * 2


def test_a_run_is_judged_by_the_file_that_it_is_saved_to(file):
    assert (gate(SLOW, "--save-baseline", file).returncode, usual(file)) == (1, 100)


@pytest.mark.parametrize("how", ["--warn-only", "push", "failing push"])
def test_a_slowdown_that_is_known_to_have_landed_blames_no_later_change(file, tmp_path, how):
    config = tmp_path / "gate.toml"
    config.write_text("[tool.goodstream.gate]\nfailing_events = ['push']")
    flags = {"--warn-only": [how], "push": [], "failing push": ["--config", config]}[how]
    env = on_github("push") if "push" in how else None
    assert gate(SLOW, *saving(file, 1), *flags, env=env).returncode == (how == "failing push")
    assert (gate(SLOW, "--baseline", file).returncode, usual(file)) == (0, 150)


def test_a_slowdown_that_lasts_is_accepted(file):
    statuses = [gate(SLOW, *saving(file, hour)).returncode for hour in (4, 8, 12, 16)]
    assert (statuses, usual(file)) == ([1, 1, 1, 0], 200)


@pytest.mark.parametrize(
    ("runs", "accepted"),
    [
        ({1: "a", 2: "a", 3: "a", 4: "a", 5: "a"}, []),
        ({1: "a", 24: "a"}, []),
        ({4: "a", 8: "b", 12: "a"}, []),
        ({4: "a", 6: "", 8: "a", 12: "a"}, [6]),
        ({4: "a", 8: "a", 12: "ab"}, [4]),
        ({4: "ab", 8: "a", 12: "a", 16: "a"}, [8]),
    ],
    ids=["retries", "twice", "other tests", "a pass between", "a newer slowdown", "a spike"],
)
def test_which_failed_runs_are_accepted(runs, accepted):
    """`runs` has the slow tests, a letter each, by the run's hour."""
    history = one_run_of_main()
    for hour, slow in runs.items():
        events = [shard(hour, dict.fromkeys("ab", 100) | dict.fromkeys(slow, 200))]
        add_failed_run(history, events, frozenset(slow)) if slow else history.add(events)
        history = load_baseline(dump_baseline({"unit": history}))["unit"]
    assert [(run.time - START) / HOUR for run in history.runs[1:]] == accepted


def test_failed_runs_are_bounded_and_never_push_out_mains():
    history = one_run_of_main()
    for hour in range(1, 2 * MAX_RUNS):
        add_failed_run(history, [shard(hour, {f"t{hour}": 200})], frozenset([f"t{hour}"]))
    whole = dump_baseline({"unit": history})
    assert len(load_baseline(whole)["unit"].failed_runs) == MAX_RUNS
    small = load_baseline(dump_baseline({"unit": history}, max_bytes=len(whole) // 4))["unit"]
    assert small.usual_seconds() == {"m.C.a": 100}
    assert 0 < len(small.failed_runs) < MAX_RUNS / 4
