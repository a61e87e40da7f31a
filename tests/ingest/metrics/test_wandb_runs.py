import json
import math
import random
import time

import pytest

from goodstream.accounting.events.gathered import gather
from support.read_logs import figures, open_logs, read, snapshot_of
from support.simulated.metrics import BLOCK_BYTES, Trainer, Wandb
from support.simulated.outputs import traceback
from support.simulated.simulator import EPOCH


def verl(steps, target=None):
    """A first validation of 100 s, steps of 200 s, and after every tenth 100 s and 20 s more."""
    config = {
        "actor_rollout_ref": {"actor": {"optim": {"total_training_steps": target}}},
        "trainer": {"nnodes": 2, "n_gpus_per_node": 4},
    }
    run = Wandb(config=config).log(EPOCH + 100, 0, {"val-core/acc": 0.1})
    for step in range(1, steps + 1):
        pauses = {} if step % 10 else {"timing_s/testing": 100, "timing_s/save_checkpoint": 20}
        row = {"actor/pg_loss": 0.1, "training/global_step": step, **pauses}
        run.log(run.now + 200 + sum(pauses.values()), step, row)
    return run


def jobs_in(*paths):
    return sorted(gather(open_logs(*paths, job=None).read()))


def test_verls_validations_saves_and_chips(tmp_path):
    job = read(verl(25, target=25).write(tmp_path))
    run = job["cumulative"]
    assert figures(job) == ("finished", 25, 0, 0, 5_000)
    assert (run["custom_badput_seconds"], run["checkpoint_saves"]) == ({"eval": 200}, 2)
    assert (run["elapsed_seconds"], job["settings"]["chips"]) == (5_340, 8)


@pytest.mark.parametrize(
    ("run", "state", "reason"),
    [
        (lambda run: run, "training", None),
        (lambda run: run.exit(), "finished", None),
        (lambda run: run.say(*traceback("OSError: harmless")).exit(), "finished", None),
        (lambda run: run.exit(3), "failed", "unknown"),
        (lambda run: run.exit(255), "cancelled", "cancelled"),
        (lambda run: run.add(preempting={}).exit(1), "down", "preempted"),
        (lambda run: run.say(*traceback("MemoryError: a secret")), "failed", "out_of_memory"),
        (
            lambda run: run.say(*traceback("MemoryError")).train([10]).exit(1),
            "failed",
            "unknown",
        ),
    ],
)
def test_how_a_run_ended(tmp_path, run, state, reason):
    job = read(run(Wandb().train(range(1, 10))).write(tmp_path))
    assert (job["state"], (job["last_failure"] or {}).get("reason")) == (state, reason)
    assert "secret" not in json.dumps(job)


@pytest.mark.parametrize("steps", [range(60), range(1, 61), range(5, 61, 5)], ids=str)
def test_a_run_with_no_target_has_no_step_after_its_last(tmp_path, steps):
    job = read(Wandb().train(steps).exit().write(tmp_path))
    assert (job["steps_done"], job["cumulative"]["steps_completed"]) == (60, 60)


def test_rows_that_stand_in_for_steps_cost_a_warning(tmp_path):
    for row, count in ({"loss": 2.0}, 1), ({"loss": 2.0, "global_step": 0}, 0):
        said, run = [], Wandb()
        run.train(range(9), lambda step, row=row: dict.fromkeys(row, step + 1))
        read(run.write(tmp_path), said=said)
        assert sum("each of its rows counts as a step" in each for each in said) == count


def test_verls_exit_code_of_zero_is_no_proof(tmp_path):
    assert read(verl(5, target=25).exit().write(tmp_path))["state"] == "down"
    assert read(verl(5).say(*traceback("MemoryError")).exit().write(tmp_path))["state"] == "failed"


def test_a_run_that_fails_before_its_first_step_is_a_job(tmp_path):
    job = read(Wandb().say(*traceback("MemoryError")).exit(1).write(tmp_path))
    assert (job["state"], job["last_failure"]["reason"]) == ("failed", "out_of_memory")


@pytest.mark.parametrize(
    ("key", "first"), [("global_step", 4), ("iter", 4), ("trainer/global_step", 3)]
)
def test_steps_are_the_trainers_own(tmp_path, key, first):
    run = Wandb()
    for index, step in enumerate(range(first, 41, 4)):
        run.log(run.now + 40, 2 * index, {"loss": 2, key: step})
        run.log(run.now, 2 * index + 1, {"samples": "text"})
    assert figures(read(run.exit().write(tmp_path))) == ("finished", 40, 0, 0, 400)


def test_or_else_the_rows_even_the_one_that_follows_the_exit(tmp_path):
    run = Wandb().train(range(19)).exit().train([19])
    assert figures(read(run.write(tmp_path)))[:2] == ("finished", 20)


def test_but_not_the_rows_of_evaluations(tmp_path):
    run = Wandb().train(range(60), lambda row: {"val_loss" if row % 6 == 5 else "loss": 2})
    job = read(run.exit().write(tmp_path))
    assert (job["steps_done"], len(job["warnings"])) == (50, 1)


def test_nor_those_before_a_trainers_first(tmp_path):
    run = Wandb().train(range(9), lambda row: {"shards_read": row})
    run.train(range(9, 19), lambda row: {"train/loss": 2, "train/global_step": 5 * (row - 8)})
    assert figures(read(run.exit().write(tmp_path))) == ("finished", 50, 0, 0, 100)


@pytest.mark.parametrize(
    "settings", [{}, {"logging_steps": 500}, {"include_num_input_tokens_seen": True}]
)
def test_hugging_face_ends_with_its_training(tmp_path, settings):
    run = Trainer(eval_steps=30, **settings).train(65).finish().wandb()
    job = read(run.add(stats={"time": {"seconds": int(EPOCH) + 9_000}}).exit().write(tmp_path))
    assert figures(job) == ("finished", 65, 0, 0, 650)
    assert job["cumulative"]["elapsed_seconds"] == 750


def test_a_loss_that_turns_nan(tmp_path):
    run = Wandb().train(range(1, 21), lambda step: {"loss": math.nan if step > 10 else 2})
    assert read(run.write(tmp_path))["cumulative"]["badput_seconds"]["DIVERGED"] == 100


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({"id": "a1"}, {"id": "a1"}, "llama/a1"),
        ({"id": "a1"}, {"id": "b2"}, "llama/a1"),
        ({"id": "a1", "name": "sft"}, {"id": "a1"}, "sft"),
        ({"id": "a1", "name": "sft-0528"}, {"id": "b2", "name": "sft-0529"}, "sft-0528"),
    ],
)
def test_a_resumed_run_is_one_job(tmp_path, first, second, name):
    Trainer().train(30).wandb(**first).exit(1).write(tmp_path / "llama")
    resumed = Trainer(EPOCH + 900, resumed=20).train(60).finish()
    resumed.wandb(**second).exit().write(tmp_path / "llama")
    job = read(tmp_path, job=None)
    assert (job["job"], *figures(job)) == (name, "finished", 60, 10, 1, 600)


def test_other_runs_in_one_folder_are_other_jobs(tmp_path):
    runs = [("a1", "small"), ("b2", "large"), ("c3", ""), ("d4", "")]
    paths = [Wandb(id=id, name=name).train(range(9)).write(tmp_path / "p") for id, name in runs]
    names = ["large", "p/c3", "p/d4", "small"]
    assert jobs_in(tmp_path) == sorted(jobs_in(path.parent)[0] for path in paths) == names


def test_so_are_runs_of_one_name_that_overlap(tmp_path):
    Wandb(id="a1", name="sft").train(range(200)).write(tmp_path)
    Wandb(EPOCH + 900, id="b2", name="sft").train(range(200)).write(tmp_path)
    assert jobs_in(tmp_path) == ["sft/a1", "sft/b2"]


@pytest.mark.parametrize("is_in_metadata", [False, True])
@pytest.mark.parametrize(
    ("count", "slurm", "given", "chips"),
    [
        (1, {}, 0, 1),
        (4, {"gpus_on_node": "4", "job_num_nodes": "3"}, 0, 12),
        (8, {}, 0, 0),
        (8, {}, 2, 2),
    ],
)
def test_a_hosts_gpus_count_only_if_they_are_the_runs(
    tmp_path, is_in_metadata, count, slurm, given, chips
):
    run, said, host = Wandb(), [], {"gpu_count": count, "slurm": slurm}
    if not is_in_metadata:
        run.add(environment=host | {"gpu_type": "NVIDIA L4"})
    folder = run.train(range(1, 9)).write(tmp_path).parent / "files"
    if is_in_metadata:
        folder.mkdir()
        (folder / "wandb-metadata.json").write_text(json.dumps(host | {"gpu": "NVIDIA L4"}))
    settings = read(tmp_path, said=said, chips=given)["settings"]
    assert (settings["chips"], settings["accelerator_type"]) == (chips, "NVIDIA L4")
    assert ["--chips" in each for each in said] == [True] * (not chips)


@pytest.fixture
def long_run(tmp_path):
    """Its records are of many sizes, and one spans three blocks."""
    run = Wandb(config={"tensor_model_parallel_size": 1, "train_iters": 300}).train(
        range(1, 301), lambda step: {"loss": 2, "table": "x" * (70_000 if step == 9 else 3 * step)}
    )
    return run.exit().write(tmp_path)


def test_damage_costs_its_block_and_a_warning(long_run):
    assert figures(read(long_run)) == ("finished", 300, 0, 0, 3_000)
    data, said = bytearray(long_run.read_bytes()), []
    data[4 * BLOCK_BYTES + 500] ^= 1
    long_run.write_bytes(data)
    assert figures(read(long_run, said=said)) == ("finished", 300, 0, 0, 3_000)
    assert said == [f"{long_run}: skipped bytes that are damaged"]


def test_a_file_that_grows_ends_with_the_same_figures(long_run):
    whole, data, said, rng = read(long_run), long_run.read_bytes(), [], random.Random(0)
    long_run.write_bytes(b"")
    logs, events = open_logs(long_run, said=said), []
    for end in [*sorted(rng.sample(range(len(data)), 60)), len(data)]:
        with long_run.open("ab") as file:
            file.write(data[file.tell() : end])
        events += logs.follow(time.time())
    events += logs.follow(time.time() + 60)
    assert (snapshot_of(events), said) == (whole, [])


def test_the_history_as_json_lines(tmp_path):
    rows = [
        {"loss": 2, "_step": step, "_timestamp": EPOCH + 30 + step, "_runtime": 30 + step}
        for step in range(1, 21)
    ]
    lines, said = list(map(json.dumps, rows)), []
    lines[5] = lines[5][:20]
    (path := tmp_path / "wandb-history.jsonl").write_text("\ufeff" + "\r\n".join(lines))
    job = read(tmp_path, said=said)
    assert (figures(job)[1:], job["cumulative"]["elapsed_seconds"]) == ((20, 0, 0, 20), 50)
    assert [each.split(" ")[0] for each in said] == [f"{path}:6:"]
