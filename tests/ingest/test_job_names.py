"""Which job the files that name none belong to."""

import json
import time

import pytest

from goodstream.accounting.events.gathered import gather
from goodstream.ingest.reader import LogError
from support.in_process import goodstream
from support.read_logs import open_logs
from support.simulated.outputs import Megatron, Titan, traceback, write_board
from support.simulated.simulator import EPOCH


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def jobs(tmp_path):
    def jobs(*names, job=None):
        return list(gather(open_logs(*(tmp_path / name for name in names), job=job).read()))

    return jobs


@pytest.fixture
def crashed(tmp_path):
    """Writes an attempt that begins so many hours in, and crashes after 50 steps."""

    def crashed(name, hours=0, resumed=0, trainer=Megatron, seconds=2):
        output = trainer(start=EPOCH + 3_600 * hours).start(resumed).train(50, seconds)
        return output.say(*traceback("MemoryError")).write(tmp_path / name)

    return crashed


def board(path, start=EPOCH, steps=range(1, 51)):
    points = [(start + 20 + 2 * n, step, "train/loss", 2.0) for n, step in enumerate(steps, 1)]
    return write_board(path, start, points)


@pytest.mark.parametrize("last_steps", [(50, 50), (40, 50), (40, 40, 50)], ids=str)
def test_two_whole_runs_with_no_ending_may_be_two_jobs(tmp_path, jobs, last_steps):
    for seed, last in enumerate(last_steps):
        board(tmp_path / f"llama/{seed}/events", EPOCH + 3_600 * seed, range(1, last + 1))
    assert jobs("llama", job="given") == ["given"]
    if last_steps == (50, 50):
        with pytest.raises(LogError, match="may be one job or two: they each go from the start"):
            jobs("llama")
    else:
        assert jobs("llama") == ["llama"]


@pytest.mark.parametrize(
    "paths", [["week/llama", "week/vit"], ["week"], ["week/llama/1.out", "week/vit/2.out"]]
)
def test_a_job_in_each_folder_has_the_usage_that_it_has_alone(tmp_path, paths):
    Megatron().start().train(100, 30).finish().write(tmp_path / "week/llama/1.out")
    Megatron(start=EPOCH + 60).start().train(100, 9).finish().write(tmp_path / "week/vit/2.out")

    def usage(*paths):
        lines = goodstream("usage", *paths, "--json").stdout.splitlines()
        return {row["group"]: row["goodput_percent"] for row in map(json.loads, lines)}

    assert usage(*paths) == pytest.approx({"llama": 3_000 / 30.2, "vit": 900 / 9.2}, abs=0.01)


def test_two_teams_outputs_are_two_jobs_together_or_apart(tmp_path, jobs):
    board(tmp_path / "a/outputs/runs/May28_20-26-40_host/events")
    board(tmp_path / "a/outputs/runs/May28_21-26-40_host/events", EPOCH + 3_600, range(41, 91))
    board(tmp_path / "b/outputs/runs/May28_20-26-40_host/events")
    assert jobs("a/outputs", "b/outputs") == jobs(".") == ["a", "b"]
    assert jobs("a/outputs") + jobs("b/outputs") == ["a", "b"]


def test_folders_of_one_name_are_told_apart_by_their_parents(crashed, jobs):
    crashed("a/llama/1.out"), crashed("b/llama/1.out")
    assert jobs("a/llama", "b/llama") == ["a/llama", "b/llama"]


@pytest.mark.parametrize(
    ("first", "second", "resumed"),
    [
        ("7.out", "8.out", 0),
        ("attempt-1/log", "attempt-2/log", 0),
        ("1861140/log", "1861141/log", 0),
        ("logs/2026-05-28/20-26-40/log", "logs/2026-05-28/21-26-40/log", 0),
        ("first.out", "second.out", 40),
        ("first/log", "second/log", 40),
    ],
)
def test_one_jobs_attempts_stay_one_job(crashed, jobs, first, second, resumed):
    crashed(f"llama/{first}"), crashed(f"llama/{second}", hours=1, resumed=resumed)
    assert jobs("llama") == ["llama"]


@pytest.mark.parametrize("word", ["attempt-", "run", ""])
def test_so_they_do_when_the_shell_lists_their_folders(crashed, jobs, word):
    crashed(f"llama/{word}1/log"), crashed(f"llama/{word}2/log", hours=1, resumed=40)
    assert jobs(f"llama/{word}1", f"llama/{word}2") == ["llama"]


def test_the_files_of_ranks_and_tensorboards_are_the_same_job(tmp_path, crashed, jobs):
    crashed("llama/ant.log", seconds=20), crashed("llama/bee.log", seconds=20)
    board(tmp_path / "llama/curves/events"), board(tmp_path / "tensorboard/llama/events")
    assert jobs(".") == ["llama"]


def test_one_jobs_text_does_not_displace_anothers_tensorboard_files(tmp_path, crashed, jobs):
    crashed("week/llama/1.out"), board(tmp_path / "week/vit/events")
    assert jobs("week") == ["llama", "vit"]


def test_errors_stay_with_their_own_job_and_a_file_of_errors_alone_is_named(tmp_path):
    for name in "llama", "vit":
        Titan().start().train(50).write(tmp_path / name / "steps")
    Titan().say(*traceback("MemoryError")).write(tmp_path / "llama/crash")
    Titan().say(*traceback("ImportError")).write(tmp_path / "bert/crash")
    done = goodstream("replay", ".", "--json")
    reasons = [
        (json.loads(line)["last_failure"] or {}).get("reason") for line in done.stdout.splitlines()
    ]
    assert (reasons[0], reasons[1] in (None, "unknown")) == ("out_of_memory", True)
    assert "found no steps in bert/crash" in done.stderr


@pytest.mark.parametrize(
    ("names", "second", "given", "words"),
    [
        (["llama.out", "vit.out"], {"hours": 1}, ["."], "unlike names"),
        (["llama.out", "vit.out"], {"hours": 0.01}, ["."], "unlike names"),
        (["1.out", "2.out"], {"hours": 0.1}, ["."], "at different steps at the same time"),
        (["1.out", "2.out"], {"hours": 1, "trainer": Titan}, ["."], "and torchtitan output"),
        (["a/log", "b/log"], {"hours": 1, "resumed": 40}, ["a", "b"], "one resumes the other"),
    ],
)
def test_what_may_be_one_job_or_two_is_asked_about(crashed, jobs, names, second, given, words):
    crashed(names[0], seconds=20), crashed(names[1], **second)
    with pytest.raises(LogError, match=f"{names[0]} and .*{names[1]} .*{words}.*--job"):
        jobs(*given)
    assert jobs(*given, job="mine") == ["mine"]


def test_a_followed_folder_gains_a_job_and_the_first_keeps_its_name(tmp_path, crashed):
    crashed("a/llama/1.out")
    logs = open_logs(tmp_path, job=None)
    assert list(gather(logs.follow(time.time()))) == ["llama"]
    crashed("a/llama/2.out", hours=1, resumed=40), crashed("b/llama/1.out")
    assert list(gather(logs.follow(time.time()))) == ["b/llama", "llama"]


def test_two_jobs_under_one_folder_can_be_compared(crashed):
    crashed("week/llama/1.out"), crashed("week/vit/1.out", seconds=1)
    done = goodstream("compare", "llama", "vit", "week")
    assert (done.returncode, "llama" in done.stdout, "vit" in done.stdout) == (0, True, True)
