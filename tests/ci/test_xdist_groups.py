"""Stored files may have names with the `@group` that xdist adds under `--dist loadgroup`."""

import json

import pytest

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.history import History
from goodstream.ci.plugin.durations import read_durations
from support.ci import shard


def test_a_baseline_keeps_the_history_of_a_test_whatever_its_group_was():
    names = ["m.test_a@gpu", "m.test_a@tpu", "m.test_a"]
    history = History(older_seconds={"m.test_a@gpu": [9]})
    history.add(shard(n, {name: n, "m.ada@example.com": 1}) for n, name in enumerate(names))
    loaded = load_baseline(dump_baseline({"unit": history}))["unit"]
    assert loaded.newest_seconds() == {"m.test_a": [9, 0, 1, 2], "m.ada@example.com": [1, 1, 1]}


@pytest.mark.parametrize("stored", ["m.py::test_a", "m.py::test_a@tpu", "unit::m.test_a@tpu"])
@pytest.mark.parametrize("node_id", ["m.py::test_a", "m.py::test_a@gpu"])
def test_a_duration_is_found_whatever_the_group(tmp_path, stored, node_id):
    (path := tmp_path / "durations.json").write_text(json.dumps({stored: 5}))
    assert read_durations(path).of_tests([node_id])[1] == {node_id: 5}
