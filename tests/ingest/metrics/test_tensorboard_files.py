import gzip

import pytest

from support.read_logs import figures, read
from support.simulated.metrics import Trainer
from support.simulated.outputs import write_board
from support.simulated.simulator import EPOCH


def scalars(start, steps):
    """Ten steps in 20 s, after 30 s of setting up. Other tags count other things."""
    for index, step in enumerate(steps, 1):
        seconds = start + 30 + 20 * index
        yield seconds, step * 64, "loss vs samples", 2.5
        yield seconds, step, "loss", 2.5
        yield seconds, index, "epoch_accuracy", 0.5


@pytest.fixture
def folder(tmp_path):
    target = {"train_iters/text_summary": "300"}
    write_board(tmp_path / "a", EPOCH, scalars(EPOCH, range(10, 151, 10)), target)
    write_board(tmp_path / "b", EPOCH + 400, [])
    write_board(tmp_path / "c", EPOCH + 600, scalars(EPOCH + 600, range(110, 301, 10)), target)
    write_board(tmp_path / "val" / "d", EPOCH + 700, [(EPOCH + 701, 9, "val_loss", 2.0)])
    return tmp_path


def test_each_file_is_an_attempt_and_a_rollback_is_seen(folder):
    job = read(folder)
    run = job["cumulative"]
    assert (job["state"], job["steps_done"], job["disruptions"]) == ("finished", 300, 2)
    assert (run["steps_lost"], run["productive_seconds"], run["elapsed_seconds"]) == (
        50,
        600,
        1030,
    )
    (warning,) = job["warnings"]
    assert "TensorBoard" in warning["message"]
    assert "saving checkpoints" in warning["message"]


def test_compression_damage_and_a_cut_off_record_do_no_harm(folder):
    clean, said = read(folder), []
    (folder / "a").write_bytes(gzip.compress((folder / "a").read_bytes()))
    data = (folder / "c").read_bytes()
    (folder / "c").write_bytes(data[:900] + bytes(30) + data[950:-7])
    assert read(folder, said=said)["cumulative"] == clean["cumulative"]
    assert said == [f"{folder / 'c'}: skipped bytes that are damaged"]


@pytest.mark.parametrize("logging_steps", [1, 10, 25])
def test_a_run_by_epochs_has_no_step_after_its_last(tmp_path, logging_steps):
    job = read(Trainer(logging_steps=logging_steps).train(60).finish().board(tmp_path / "a"))
    assert (job["steps_done"], job["cumulative"]["steps_completed"]) == (60, 60)


def test_lightning_is_known_by_the_file_beside_its_own(tmp_path):
    (tmp_path / "hparams.yaml").write_text("{}\n")
    write_board(tmp_path / "a", EPOCH, scalars(EPOCH, range(9, 60, 10)))
    assert read(tmp_path)["steps_done"] == 60


def test_hugging_faces_evaluations_and_end(tmp_path):
    points = [
        *((EPOCH + 10 + step, step, "train/loss", 2.0) for step in range(1, 21)),
        (EPOCH + 37, 20, "eval/runtime", 7.0),
        *((EPOCH + 17 + step, step, "train/loss", 2.0) for step in range(21, 31)),
        (EPOCH + 47, 30, "train/train_runtime", 47.0),
    ]
    job = read(write_board(tmp_path / "a", EPOCH, points))
    run = job["cumulative"]
    assert (job["state"], run["productive_seconds"]) == ("finished", 30)
    assert run["custom_badput_seconds"] == {"eval": 7}


@pytest.mark.parametrize(
    ("logging_steps", "eval_steps"), [(500, 60), (500, 0), (100, 0), (50, 60), (10, 25), (70, 20)]
)
def test_all_of_hugging_faces_steps_count_however_rarely_it_logs(
    tmp_path, logging_steps, eval_steps
):
    trainer = Trainer(logging_steps=logging_steps, eval_steps=eval_steps).train(185).finish()
    job = read(trainer.board(tmp_path / "a"))
    assert figures(job) == ("finished", 185, 0, 0, 1_850)
    assert job["cumulative"]["elapsed_seconds"] == trainer.now - EPOCH
    assert len(job["warnings"]) == 1


@pytest.mark.parametrize(
    ("settings", "lost"),
    [
        ({}, 10),
        ({"max_steps": 60}, 10),
        ({"include_num_input_tokens_seen": True}, 10),
        ({"logging_steps": 15}, 10),
        ({"logging_steps": 25}, 5),
        ({"logging_steps": 500, "eval_steps": 10, "save_strategy": "epoch"}, 10),
    ],
)
def test_hugging_face_crashes_at_30_and_resumes_from_20(tmp_path, settings, lost):
    Trainer(**settings).train(30).board(tmp_path / "a")
    Trainer(EPOCH + 900, resumed=20, **settings).train(60).finish().board(tmp_path / "b")
    assert figures(read(tmp_path)) == ("finished", 60, lost, 1, 600)


def test_so_it_does_when_one_process_calls_train_again(tmp_path):
    first = Trainer().train(30).board(tmp_path / "a")
    second = Trainer(EPOCH + 900, resumed=20).train(60).finish().board(tmp_path / "b")
    (tmp_path / "both").write_bytes(first.read_bytes() + second.read_bytes())
    assert figures(read(tmp_path / "both")) == ("finished", 60, 10, 1, 600)


def test_an_evaluation_after_training_is_no_attempt(tmp_path):
    alone = read(Trainer().train(30).finish().board(tmp_path / "a"))
    write_board(tmp_path / "b", EPOCH + 400, [(EPOCH + 400, 30, "eval/runtime", 50.0)])
    assert read(tmp_path) == alone


@pytest.mark.parametrize("log_every", [7, 50, 1_000])
def test_lightnings_last_epoch_counts(tmp_path, log_every):
    points = [(EPOCH, 0, "hp_metric", -1.0)]
    for step in range(5 * 22):
        end = EPOCH + step + 1
        if step % 22 == 0:
            points.append((end - 1, step, "lr-Adam", 0.1))
        if (step + 1) % log_every == 0:
            points += [(end, step, "train_loss", 2.0), (end, step, "epoch", step // 22)]
        if (step + 1) % 22 == 0:
            points += [(end, step, "val_loss", 2.0), (end, step, "epoch", step // 22)]
    job = read(write_board(tmp_path / "a", EPOCH, points))
    assert (figures(job)[1:], len(job["warnings"])) == ((110, 0, 0, 110), 1)


def test_so_it_does_in_any_loop_that_writes_its_learning_rate_first(tmp_path):
    points = [
        point
        for step in range(0, 500, 100)
        for point in [(EPOCH + step, step, "lr", 0.1), (EPOCH + step + 100, step + 100, "acc", 1)]
    ]
    assert figures(read(write_board(tmp_path / "a", EPOCH, points)))[1:] == (500, 0, 0, 500)


def test_epochs_are_the_steps_if_nothing_else_is_written(tmp_path):
    points = [(EPOCH + 60 * epoch, epoch, "epoch_loss", 2.0) for epoch in range(1, 6)]
    assert figures(read(write_board(tmp_path / "a", EPOCH, points)))[1:] == (5, 0, 0, 300)


def test_files_beside_those_of_training_are_no_attempts(tmp_path):
    points = [(EPOCH + 900 * epoch, epoch, "epoch_loss", 2.0) for epoch in range(1, 6)]
    train = write_board(tmp_path / "train/events.out.tfevents.1", EPOCH, points)
    write_board(tmp_path / "validation/events.out.tfevents.2", EPOCH + 900, points)
    assert read(tmp_path) == read(train)


def test_the_empty_files_of_other_ranks_are_no_restarts(folder):
    alone = read(folder)
    for rank, seconds in enumerate([8, 20, 100, 409, 430, 570, 615]):
        write_board(folder / f"rank{rank}", EPOCH + seconds, [])
    assert read(folder) == alone


@pytest.mark.parametrize("tag", [None, "goodput/goodput", "badput/other", "step_deviation"])
def test_nor_are_the_files_of_googles_library(tmp_path, tag):
    board = write_board(tmp_path / "run/tensorboard/run/a", EPOCH, scalars(EPOCH, range(1, 9)))
    for name, opened in ("b", EPOCH - 300), ("c", EPOCH + 900):
        points = [(opened + 30 * step, step, tag, 90.0) for step in range(1, 6) if tag]
        write_board(tmp_path / "run/tensorboard/goodput" / name, opened, points)
    assert read(tmp_path, job=None) == read(board, job=None)
