"""LLaMA-Factory's JSON log, files without times, and folders that have several kinds of file."""

import json
import time

import pytest

from goodstream.accounting.events.gathered import gather
from support.in_process import goodstream
from support.read_logs import figures, open_logs, read, snapshot_of
from support.simulated.metrics import Trainer, Wandb
from support.simulated.outputs import HuggingFace, Titan, traceback
from support.simulated.simulator import EPOCH


def write(path, text="{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def trainer():
    return Trainer(eval_steps=30).train(65).finish()


def test_a_trainer_log_is_dated_by_its_file(tmp_path, trainer):
    said = []
    job = read(trainer.trainer_log(tmp_path / "trainer_log.jsonl", 65), said=said)
    assert figures(job) == ("finished", 65, 0, 0, 650)
    assert (job["started_at"], job["cumulative"]["custom_badput_seconds"]) == (EPOCH, {"eval": 100})
    assert ["has no dates" in each for each in said] == [True]


def test_its_restarts_are_seen_and_their_length_is_only_known_to_a_follower(tmp_path):
    path, said = Trainer().train(30).trainer_log(tmp_path / "trainer_log.jsonl", 60), []
    logs = open_logs(path)
    events = list(logs.follow(EPOCH + 301))
    Trainer(EPOCH + 900, resumed=20).train(60).finish().trainer_log(path, 60)
    followed, whole = snapshot_of([*events, *logs.follow(EPOCH + 1_301)]), read(path, said=said)
    assert figures(followed) == figures(whole) == ("finished", 60, 10, 1, 600)
    assert followed["cumulative"]["elapsed_seconds"] == 1_300
    assert "how long its restarts took" in said[1]


def test_two_hosts_may_write_it_and_it_may_span_days(tmp_path):
    rows = [
        {"current_steps": step - lag, "total_steps": 99, "loss": 2, "epoch": 1, "elapsed_time": at}
        for step, at in [(10, "12:00:00"), (20, "1 day, 0:00:00"), (40, "2 days, 0:00:00")]
        for lag in (0, 10 * (step > 10))
    ]
    path = write(tmp_path / "trainer_log.jsonl", "\n".join(map(json.dumps, rows)))
    assert figures(read(path))[1:] == (40, 0, 0, 48 * 3_600)


def test_the_kind_that_tells_most_is_read_and_named(tmp_path, trainer):
    files = [
        Titan().start().train(65, 11).write(tmp_path / "llama/1.out"),
        trainer.wandb(name="sft").write(tmp_path / "llama"),
        trainer.board(tmp_path / "llama/out/runs/May28_20-26-40_host/events"),
        trainer.trainer_log(tmp_path / "llama/out/trainer_log.jsonl", 65),
    ]
    write(tmp_path / "llama/out/checkpoint-60/trainer_state.json")
    for file, kind in zip(files, ["the trainer's output", "W&B runs", "TensorBoard"], strict=False):
        said = []
        logs = open_logs(tmp_path, said=said, job=None)
        assert snapshot_of(logs.read()) == read(file, job="llama")
        assert (said[0].startswith(f"read {kind}"), logs.without_times()) == (True, {})
        file.unlink()


def test_but_not_if_it_has_only_a_part_of_the_job(tmp_path, trainer):
    board, said = trainer.board(tmp_path / "events"), []
    Titan().start().train(20, 10).write(tmp_path / "1.out")
    assert read(tmp_path, said=said) == read(board)
    assert said[0].startswith("read TensorBoard files")


def test_or_if_only_its_saves_have_times_and_then_it_still_gives_the_reason(tmp_path):
    Trainer().train(30).board(tmp_path / "out/runs/May28_20-26-40_host/events")
    output = HuggingFace()
    output.bar = lambda *figures: output
    output.start().train(20, 12).save(2).train(10, 5).say(*traceback("MemoryError"))
    output.write(tmp_path / "train.log")
    job = read(tmp_path)
    assert (job["steps_done"], job["last_failure"]["reason"]) == (30, "out_of_memory")


@pytest.mark.parametrize(("attempts", "state"), [(1, "failed"), (2, "training")])
def test_an_error_in_other_text_is_the_reason_of_an_only_attempt(tmp_path, attempts, state):
    for index in range(attempts):
        trainer = Trainer(EPOCH + 900 * index, resumed=20 * index).train(30 + 20 * index)
        trainer.board(tmp_path / f"out/runs/May28_20-26-4{index}_host/events")
    write(tmp_path / "train.log", "\n".join([*traceback("MemoryError"), ""]))
    assert read(tmp_path, job=None)["state"] == state


def test_a_run_has_the_same_figures_beside_a_later_one(tmp_path):
    for day, name in enumerate(["adam", "sgd"]):
        Trainer(EPOCH + 86_400 * day).train(50).board(tmp_path / name / "events")
    # It may be of either.
    write(tmp_path / "train.log", "\n".join([*traceback("MemoryError"), ""]))
    alone, both = (goodstream("replay", tmp_path / name, "--json").stdout for name in ("adam", ""))
    assert json.loads(alone)["cumulative"]["goodput_percent"] == 100
    assert alone in both


def test_a_run_in_two_folders_is_one_job(tmp_path):
    for index, name in enumerate(["small", "large"]):
        trainer = Trainer(EPOCH + 30 * index).train(50).finish()
        trainer.wandb(id=f"a{index}").write(tmp_path)
        trainer.board(tmp_path / name / "runs/May28_20-26-40_host/events")
    assert sorted(gather(open_logs(tmp_path, job=None).read())) == ["large", "small"]


def test_a_follower_keeps_to_the_kind_and_the_name_that_it_began_with(tmp_path, trainer):
    run, logs = trainer.wandb(name="sft").write(tmp_path), open_logs(tmp_path, job=None)
    events = list(logs.follow(time.time()))
    Titan().start().train(65, 11).write(tmp_path / "1.out")
    assert snapshot_of([*events, *logs.follow(time.time()), *logs.read()]) == read(run, job=None)


@pytest.mark.parametrize(("run_name", "job"), [("sft", "sft"), (None, "bert"), ("./x", "bert")])
def test_hugging_faces_job_has_the_name_of_its_run(tmp_path, run_name, job):
    trainer = Trainer(run_name=run_name, output_dir="./x").train(30)
    trainer.board(tmp_path / "bert/runs/May28_20-26-40_host/events")
    assert read(tmp_path / "bert/runs", job=None)["job"] == job


def test_checkpoints_and_wandbs_own_logs_are_not_read(tmp_path):
    run, said, sizes = Wandb().train(range(1, 9)).write(tmp_path), [], []
    for name in "a/model.safetensors", "a/optimizer.pt", "9/_CHECKPOINT_METADATA", "9/items/d/0f":
        write(tmp_path / name, "text\n")
    write(run.parent / "logs/debug-internal.log", "\n".join(traceback("OSError: offline")))
    assert list(open_logs(tmp_path, said=said).read(sizes.append))
    assert (sum(sizes), said) == (run.stat().st_size, [])


@pytest.mark.parametrize(
    ("files", "given", "advice"),
    [
        (["checkpoint-5/trainer_state.json"], ".", "report_to='tensorboard'"),
        (["trainer_state.json", "trainer_log.jsonl"], "trainer_state.json", "trainer_log.jsonl"),
        (["checkpoint-5/trainer_state.json", "runs/a/events"], "checkpoint-5", "/runs"),
        (["files/wandb-summary.json", "files/output.log"], ".", ".wandb file, which is missing"),
    ],
)
def test_a_file_without_times_is_told_where_they_are(tmp_path, files, given, advice):
    for name in files:
        write(tmp_path / name)
    done = goodstream("replay", tmp_path / given)
    assert (done.returncode, "--pattern" in done.stderr) == (2, False)
    assert "no times of steps" in done.stderr
    assert advice in done.stderr


def test_so_it_is_beside_another_jobs_files(tmp_path, trainer):
    trainer.board(tmp_path / "llama/events"), write(tmp_path / "bert/trainer_state.json")
    done = goodstream("replay", tmp_path)
    assert (done.returncode, "bert/trainer_state.json" in done.stderr) == (0, True)
