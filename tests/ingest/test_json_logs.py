"""JSON logs whose values do not end where the blocks and lines do."""

import json

import pytest

from goodstream.ingest.reader import LogError
from support.read_logs import open_logs, read
from support.simulated.simulator import SimulatedJob

ENTRIES = SimulatedJob("职位" * 90).start().train(5_000).finish().entries
LINES = [json.dumps(entry, ensure_ascii=False).encode() + b"\n" for entry in ENTRIES]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "log"
    path.write_bytes(b"".join(LINES))
    return read(path)


@pytest.mark.parametrize("padding", range(3))
def test_one_long_line_is_not_cut_inside_a_character(path, expected, padding):
    path.write_text(" " * padding + json.dumps(ENTRIES, ensure_ascii=False), "utf-8")
    assert path.stat().st_size > 2**21
    assert read(path) == expected


@pytest.mark.parametrize(
    ("before", "warnings"),
    [
        (bytes(3 * 2**20), 0),
        (bytes(2**20) + LINES[0][-9:], 1),
        (LINES[0] + LINES[1][:30] + bytes(99), 1),
    ],
    ids=["zeros", "zeros and a line's end", "a line's start and zeros"],
)
def test_the_zeros_that_a_crash_leaves_cost_only_their_line(path, expected, before, warnings):
    path.write_bytes(before + b"".join(LINES))
    said = []
    assert read(path.parent, said=said) == expected
    assert ["cut off" in each for each in said] == [True] * warnings


def test_a_line_that_lacks_its_end_is_named_and_not_the_next(path):
    path.write_bytes(b"".join([LINES[0], LINES[1][:-2], b"\n", LINES[2]]))
    with pytest.raises(LogError, match=r":2: not valid JSON: .* \(line 3\)"):
        read(path)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_export_that_is_cut_off_is_refused(path, indent):
    path.write_text(json.dumps(ENTRIES, indent=indent)[:-20])
    said = []
    with pytest.raises(LogError, match="not valid JSON"):
        list(open_logs(path, said=said).read())
    assert said == []
