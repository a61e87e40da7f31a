"""JSON logs whose values do not end where the blocks and lines do."""

import json

import pytest

from goodstream.accounting.events.compact import to_ms
from goodstream.ingest.reader import LogError
from goodstream.storage.entries import event_from_entry
from support.ledgers import write_log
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


@pytest.mark.parametrize("seconds", [0, 1_000, 1_798_684_424, 4_000_000_000])
def test_times_near_half_a_millisecond_round_as_in_a_stream(path, seconds):
    times = [seconds + ms / 1e3 + tenths / 1e7 for ms in range(40) for tenths in range(4985, 5006)]
    entries = [{"job_name": "job", "data_loading_end_time": each} for each in times]
    [(_, series)] = open_logs(write_log(path, entries)).read()
    assert series.times_ms == [to_ms(event_from_entry(each).time_micros) for each in entries]


@pytest.mark.parametrize("is_an_array", [False, True])
@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"step_count": None}, "step_count must be a number"),
        ({"step_count": -1}, "step_count must be a number"),
        ({"step_count": True}, "step_count must be a number"),
        ({"step_count": "7"}, "step_count must be a number"),
        ({"step_count": 7.5}, "step_count must be a whole number"),
        ({"step_start_time": None}, "step_start_time must be a number"),
        ({"step_start_time": -1}, "step_start_time must be a number"),
        ({"step_start_time": float("nan")}, "step_start_time must be a number"),
        ({"step_start_time": 1_798_684_424_000}, "step_start_time must be a number"),
        ({"job_name": ["job"]}, "the job name must be text"),
    ],
)
def test_a_bad_step_among_good_ones_is_named(path, change, problem, is_an_array):
    good = {"job_name": "job", "step_count": 7.0, "step_start_time": 1_798_684_424}
    lines = [json.dumps({"jsonPayload": entry}) for entry in (good, good | change, good)]
    path.write_text("[" + ",\n\n".join(lines) + "]" if is_an_array else "\n\n".join(lines) + "\n")
    with pytest.raises(LogError, match=f":3: {problem}"):
        read(path)
