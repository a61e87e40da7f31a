import pytest

from goodstream.ci.junit.folder import read_junit_folder
from support.ci import case, junit

GOOD = junit(case("a", 1))


@pytest.fixture
def read(tmp_path):
    def read(files, flavor=None):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_junit_folder(tmp_path, flavor)

    return read


def shards(reports):
    return {flavor: sorted(by_name) for flavor, by_name in reports.flavors.items()}


def test_names_give_flavors_and_the_flag_covers_the_rest(read):
    names = ["test-results-tpu-unit-1.xml", "artifact/test-results-tpu-unit-2.XML"]
    reports = read(dict.fromkeys([*names, "a/junit.xml", "test-results-x-y.xml"], GOOD), "other")
    assert shards(reports) == {
        "other": ["a/junit.xml", "test-results-x-y.xml"],
        "tpu-unit": ["1", "2"],
    }
    assert not reports.problems


def test_a_file_without_a_flavor_asks_for_one(read):
    reports = read({"junit.xml": GOOD, "test-results-cpu-1.xml": GOOD})
    assert shards(reports) == {"cpu": ["1"]}
    [problem] = reports.problems
    assert "junit.xml" in problem
    assert "--flavor" in problem


def test_other_xml_and_hidden_files_are_no_problem(read):
    reports = read({"coverage.xml": "<coverage/>", "._a.xml": "\0", "a.xml": GOOD}, "unit")
    assert shards(reports) == {"unit": ["a.xml"]}
    assert [path.name for path in reports.ignored] == ["coverage.xml"]
    assert not reports.problems


def test_two_reports_of_one_shard_are_not_chosen_between(read):
    reports = read({"a/test-results-cpu-1.xml": GOOD, "b/test-results-cpu-1.xml": GOOD})
    assert reports.flavors == {"cpu": {"1": None}}
    assert "same shard" in reports.problems[0]
