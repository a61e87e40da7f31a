import gzip

import pytest

from support.read_logs import read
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
