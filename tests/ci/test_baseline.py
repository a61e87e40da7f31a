import json
import random

import pytest

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.history import MAX_RUNS, History
from goodstream.ci.runs import Run
from support.ci import DAY, HOUR, START, shard


def history_of(events, stored=b"{}"):
    """Goes through the file after each event, as the pipeline and --save-baseline do."""
    for event in events:
        histories = load_baseline(stored)
        histories.setdefault(event.flavor, History()).add([event])
        stored = dump_baseline(histories)
    return load_baseline(stored)["unit"]


def durations(history):
    return [total.seconds for total in history.totals()]


def two_shards(hour, **fields):
    return [shard(hour, {"a": 10}, "1", **fields), shard(hour, {"b": 20}, "2", **fields)]


def test_maxtext_tools_see_medians_and_one_key_without_colons():
    histories = {"unit": History(), "gpu": History()}
    histories["unit"].add(shard(hour, {"a[x::y]": time}) for hour, time in enumerate([1, 2, 9]))
    histories["gpu"].add([shard(0, {"b": 4}, not_passed=["failed"])])

    document = json.loads(dump_baseline(histories))

    assert document.pop("goodstream")["version"] == 1
    assert document == {"unit::a[x::y]": 2, "gpu::b": 4}
    assert load_baseline(dump_baseline(histories)) == histories


def test_a_plain_file_is_one_run_and_is_filtered_on_load():
    plain = {"unit::a": 3, "unit::z": 0.0, "old.key": 1, "::x": 1, "unit::": 1}
    plain |= {f"unit::{bad}": bad for bad in (-1, "2", None, True, float("nan"), float("inf"))}
    [(flavor, history)] = load_baseline(json.dumps(plain).encode("utf-8-sig")).items()
    assert flavor == "unit"
    assert history.recent_seconds(START) == {"a": [3], "z": [0]}
    assert history.totals() == []


def test_history_builds_on_a_plain_file_until_real_runs_replace_it():
    plain = b'{"unit::a": 100, "unit::deleted": 1}'
    runs = [shard(hour, {"a": hour}) for hour in range(1, 6)]
    assert history_of(runs[:1], plain).recent_seconds(START) == {"a": [100, 1], "deleted": [1]}
    assert history_of(runs, plain).recent_seconds(START) == {"a": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"}\n", b"", "not JSON"),
        (b'"version":1', b'"version":2', "version 2"),
        (b'"seconds":[10.0]', b'"seconds":[NaN]', "damaged at 'flavors.unit.runs.0"),
        (b'"seconds":[10.0]', b'"seconds":[]', "damaged"),
        (b'"time":1780000000.0', b'"time":1780000000000', "damaged at 'flavors.unit.runs.0.time"),
        (b'"passed":[0]', b'"passed":[1]', "damaged"),
    ],
)
def test_a_damaged_baseline_gives_the_cause(old, new, cause):
    good = dump_baseline({"unit": history_of([shard(0, {"a": 10})])})
    with pytest.raises(ValueError, match=cause):
        load_baseline(good.replace(old, new))


@pytest.mark.parametrize("data", [b"", b"[]", b"\xff", b"[" * 100_000], ids=range(4))
def test_other_files_are_no_baseline(data):
    with pytest.raises(ValueError, match="the baseline is not"):
        load_baseline(data)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_refused_with_the_cause(encoding):
    with pytest.raises(ValueError, match="not JSON in UTF-8"):
        load_baseline('{"unit::café": 1}'.encode(encoding))


@pytest.mark.parametrize(
    ("event", "ref", "enters"),
    [
        ("schedule", "refs/heads/main", True),
        ("schedule", "refs/heads/release", False),
        ("pull_request", "refs/pull/1/merge", False),
        ("pull_request_target", "refs/heads/main", False),
        ("workflow_dispatch", "refs/heads/main", False),
        ("push", "refs/heads/main", False),
    ],
)
def test_only_scheduled_runs_on_main_enter(event, ref, enters):
    history = History()
    assert history.add([shard(0, {"a": 1}, github_event=event, github_ref=ref)]) == enters
    assert bool(history.runs) == enters


@pytest.mark.parametrize("order", [1, -1])
def test_a_rerun_replaces_its_own_shard_and_keeps_the_runs_time(order):
    rerun = shard(30, {"c": 5}, "2", run_id="run-0", attempt=2, commit="abc")
    [run] = history_of([*two_shards(0, commit="abc"), rerun][::order]).runs
    assert (run.time, run.commit, run.seconds) == (START, "abc", {"a": 10, "c": 5})


def test_a_corrupt_report_holds_its_run_back_until_that_shard_is_run_again():
    events = [shard(0, {"a": 10}), shard(0, {}, "2", corrupt=True)]
    held = history_of(events)
    assert (held.usual_seconds(), durations(held)) == ({}, [None])

    events += [shard(0, {"b": 20}, "2", attempt=2), shard(0, {}, "1", attempt=2, corrupt=True)]
    assert durations(history_of(events)) == [30]


def test_a_missing_shard_has_no_total_but_its_other_tests_count():
    history = history_of([shard(0, {"a": 10}, expected_shards=2)])
    assert (history.usual_seconds(), durations(history)) == ({"a": 10}, [None])


def test_earlier_runs_reveal_a_missing_shard():
    history = history_of([*two_shards(0), shard(4, {"a": 10}), shard(8, {"a": 10})])
    assert durations(history) == [30, None, None]
    assert history.why_incomplete(Run.of(two_shards(9))) is None
    assert "a shard is missing" in history.why_incomplete(Run.of(two_shards(9)[:1]))


def test_fewer_shards_are_complete_if_declared_or_no_test_is_lacking_or_it_lasts():
    assert durations(history_of([*two_shards(0), shard(4, {"a": 1}, expected_shards=1)])) == [30, 1]
    assert durations(history_of([*two_shards(0), shard(4, {"a": 1, "b": 2})])) == [30, 3]
    lasting = [shard(hour, {"a": 1}) for hour in range(1, 13)]
    assert durations(history_of([*two_shards(0), *lasting])) == [30, *[None] * 10, 1, 1]


def test_an_incomplete_run_does_not_turn_complete_by_becoming_the_oldest():
    events = [event for hour in range(0, 200, 4) for event in two_shards(hour)[: 1 + hour % 8]]
    for end in range(55, 61):
        assert set(durations(history_of(events[1:end]))) == {30, None}


def test_a_test_is_gone_after_three_complete_runs_without_it():
    events = [shard(0, {"a": 1, "b": 2}), *(shard(hour, {"a": 1}) for hour in range(8, 1000, 8))]
    assert history_of(events[:3]).usual_seconds() == {"a": 1, "b": 2}
    assert history_of(events[:4]).usual_seconds() == {"a": 1}
    assert b'"b"' not in dump_baseline({"unit": history_of(events)})


@pytest.mark.parametrize(
    "fields",
    [{"not_passed": ["b"], "expected_shards": 1}, {"expected_shards": 2}],
    ids=["skipped", "shard missing"],
)
def test_a_test_that_is_not_gone_keeps_its_times_for_weeks(fields):
    later = [shard(day * 24, {"a": 10}, **fields) for day in range(1, 40)]
    history = history_of([*two_shards(0), *two_shards(4), *later])
    assert history.runs[0].time > START + DAY
    assert history.recent_seconds(START + 40 * DAY)["b"] == [20, 20]
    assert history.usual_seconds()["b"] == 20


def test_runs_in_which_nothing_passed_drop_no_test():
    broken = [shard(hour, {}, not_passed=["collection error"]) for hour in range(1, 5)]
    history = history_of([shard(0, {"a": 1}), *broken])
    assert (history.usual_seconds(), durations(history)) == ({"a": 1}, [1, *[None] * 4])


def test_a_thin_window_is_topped_up_with_the_newest_runs():
    history = history_of(shard(4 * run, {"a": run}) for run in range(10))
    now = START + 36 * HOUR
    assert history.recent_seconds(now, DAY) == {"a": [4, 5, 6, 7, 8, 9]}
    for as_of, window in ((now, HOUR), (now + 30 * DAY, 5 * DAY)):
        assert history.recent_seconds(as_of, window) == {"a": [5, 6, 7, 8, 9]}
        assert [run.seconds["a"] for run in history.recent_runs(as_of, window)] == [5, 6, 7, 8, 9]


def test_one_run_with_a_wrong_clock_costs_no_history():
    runs = [shard(4 * run, {"a": 1}) for run in range(20)]
    assert len(history_of([shard(10**5, {"a": 1}), *runs]).runs) == 21


def test_frequent_runs_are_bounded_but_all_counted_once():
    events = [shard(run / 2, {"a": run}) for run in range(80)]
    history = history_of(events + events[:3])
    assert len(history.runs) == MAX_RUNS
    assert durations(history) == list(range(80))


def test_order_and_repeats_do_not_change_the_bytes():
    events = [event for hour in range(0, 240, 12) for event in two_shards(hour)]
    events += [shard(230, {"b": 7}, "2", run_id="run-228", attempt=2), shard(250, {"a": 3})]
    expected = dump_baseline({"unit": history_of(events)})
    for seed in range(5):
        shuffled = random.Random(seed).sample(events * 2, 2 * len(events))
        history = History()
        history.add(shuffled)
        assert dump_baseline({"unit": history}) == expected
