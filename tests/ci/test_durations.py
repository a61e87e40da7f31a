import json
import os

import pytest

from goodstream.ci.baseline import MAX_BASELINE_BYTES, dump_baseline
from goodstream.ci.history import History
from goodstream.ci.plugin.durations import read_durations
from support.ci import shard

TESTS = ["t/m.py::C::a[x::y/z.py]", "t/m.py::b", "t/m.py::new"]
SECONDS = {"t/m.py::C::a[x::y/z.py]": 2.5, "t/m.py::b": 0.0}
NAMED = {"t.m.C.a[x::y/z.py]": 2.5, "t.m.b": 0}


@pytest.fixture
def read(tmp_path):
    def read(content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "durations").write_bytes(data)
        return read_durations(tmp_path / "durations")

    return read


@pytest.mark.parametrize(
    "content", [SECONDS, list(SECONDS.items()), json.dumps(SECONDS).encode("utf-8-sig")]
)
def test_pytest_splits_file_serves_any_flavor(read, content):
    assert read(content).of_tests(TESTS, "unit") == (None, SECONDS)


def test_our_baseline_gives_the_usual_times(read):
    history = History()
    history.add([shard(1, NAMED), shard(2, NAMED), shard(3, dict.fromkeys(NAMED, 99))])
    assert read(dump_baseline({"unit": history})).of_tests(TESTS) == ("unit", SECONDS)


def test_the_flavor_is_the_named_one_or_the_closest(read):
    wider = {f"all::{name}": 9 for name in [*NAMED, "other"]}
    durations = read(wider | {"cpu::t.m.b": 7} | {f"tpu::{k}": v for k, v in NAMED.items()})
    assert durations.of_tests(TESTS) == ("tpu", SECONDS)
    assert durations.of_tests(TESTS, "cpu") == ("cpu", {"t/m.py::b": 7})
    assert durations.of_tests(TESTS, "gpu") == (None, {})


def test_a_junit_prefix_is_part_of_the_name(read):
    assert read({"f::p.t.m.b": 3}).of_tests(TESTS, junit_prefix="p") == ("f", {"t/m.py::b": 3})


def test_entries_without_seconds_are_left_out_and_counted(read):
    bad = [-1, None, "3", True, float("nan"), float("inf"), 10**400]
    durations = read(SECONDS | {f"t/m.py::{n}": value for n, value in enumerate(bad)})
    assert durations.of_tests(TESTS + [f"t/m.py::{n}" for n in range(7)]) == (None, SECONDS)
    assert durations.left_out == 7


@pytest.mark.parametrize("content", [{}, [], dump_baseline({"unit": History()})])
def test_a_file_may_have_no_tests_yet(read, content):
    assert read(content).of_tests(TESTS) == (None, {})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        ('{"m.py::a": 1}'.encode("utf-16"), "save the file as UTF-8"),
        (b'{"m.py::a": 1', "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        ([{"name": "Total", "value": 3}], "not a JSON object"),
        ({"name": "package", "version": 3}, "no entry is"),
        ({"m.py::a": "1.5"}, "no entry is"),
    ],
)
def test_other_files_are_refused(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_the_size_limit_is_the_baselines(tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", MAX_BASELINE_BYTES + 1)
    with pytest.raises(ValueError, match=f"larger than {MAX_BASELINE_BYTES // 10**6} MB"):
        read_durations(tmp_path / "large")
