import random

import pytest

from goodstream.ci.plugin.split import split


def dealt(seconds, shards, unknown=(), **options):
    return [shard.node_ids for shard in split([*seconds, *unknown], seconds, shards, **options)]


@pytest.mark.parametrize("times", [(100, 1, 1, 1), (1, 1, 1, 100), (100, 0, 0, 0), (0, 0, 0, 0)])
def test_one_long_test_leaves_no_shard_empty(times):
    seconds = {f"m.py::test_{number}": time for number, time in enumerate(times)}
    assert [len(tests) for tests in dealt(seconds, 4)] == [1, 1, 1, 1]


def test_a_class_stays_whole():
    seconds = {"m.py::A::a": 3, "m.py::B::a": 4, "m.py::C::a": 3, "m.py::C::Inner::b[x::y]": 4}
    assert dealt(seconds, 2) == [
        ["m.py::A::a", "m.py::B::a"],
        ["m.py::C::Inner::b[x::y]", "m.py::C::a"],
    ]


def test_parameters_and_other_files_do_not_join_a_class():
    seconds = {"m.py::f[a::b]": 1, "m.py::f[a::c]": 1, "m.py::C::f": 1, "n.py::C::f": 1}
    assert [len(tests) for tests in dealt(seconds, 4)] == [1, 1, 1, 1]


def test_only_classes_over_a_fair_share_are_cut():
    seconds = {f"m.py::Big::t{n}": 10 for n in range(4)} | {f"m.py::Fair::t{n}": 10 for n in (0, 1)}
    assert [len(tests) for tests in dealt(seconds, 3)] == [4, 2, 0]
    assert dealt(seconds, 3, cut_classes=True) == [
        ["m.py::Big::t0", "m.py::Big::t1"],
        ["m.py::Big::t2", "m.py::Big::t3"],
        ["m.py::Fair::t0", "m.py::Fair::t1"],
    ]


def test_a_new_test_weighs_like_its_class_or_else_the_suite():
    seconds = {"m.py::A::old": 50, "m.py::b": 2, "m.py::c": 1, "gone.py::d": 1000}
    tests = ["m.py::A::old", "m.py::A::new", "m.py::b", "m.py::c", "m.py::new"]
    assert [shard.millis for shard in split(tests, seconds, 2)] == [100_000, 5_000]


@pytest.mark.parametrize("seed", range(20))
def test_each_test_is_on_one_shard_whatever_the_order(seed):
    rng = random.Random(seed)
    tests = [f"m{rng.randrange(3)}.py::{rng.choice(['', 'A::', 'B::'])}t{n}" for n in range(60)]
    seconds = {test: rng.choice([0, 0.1, 0.2, 0.3, 40]) for test in rng.sample(tests, seed * 3)}
    options = {"shards": rng.randint(1, 9), "cut_classes": seed % 2 == 0}
    plan = split(tests, seconds, **options)
    assert sorted(test for shard in plan for test in shard.node_ids) == sorted(tests)
    assert split(rng.sample(tests, 60), dict(reversed(seconds.items())), **options) == plan


@pytest.mark.parametrize("seed", range(40))
def test_no_more_modules_are_cut_than_by_a_contiguous_split(seed):
    rng = random.Random(seed)
    modules, shards = rng.randint(1, 12), rng.randint(2, 6)
    sizes = [rng.randint(10, 60) for _ in range(modules)]
    seconds = {f"m{m}.py::t{n}": rng.uniform(1, 2) for m in range(modules) for n in range(sizes[m])}
    plan = split(seconds, seconds, shards)
    set_ups = sum(len({test.partition("::")[0] for test in shard.node_ids}) for shard in plan)
    assert set_ups <= modules + shards - 1
    assert max(plan).millis / 1000 <= 1.03 * sum(seconds.values()) / shards + 2
