import math
import shutil

import pytest

from support.examples import SET_UP, loop_story, steps, variables
from support.trainers import read_batches, read_events

pytestmark = pytest.mark.slow
# The example, its settings, the figure that must improve, and by what factor.
RECIPES = {
    "pretrain": ("pretrain", {}, "loss", 0.7),
    "sft": ("sft", {}, "loss", 0.2),
    "lora": ("sft", {"use_lora": True, "learning_rate": 0.01}, "loss", 0.4),
    "dpo": ("dpo", {}, "loss", 0.5),
    "rl": ("rl", {"learning_rate": 0.003}, "reward", 2.5),
    "distill": ("distill", {"student_width": 16, "learning_rate": 0.02}, "text_loss", 0.7),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_learns_the_same_unrecorded_recorded_and_resumed(recipe, example, base, path, tmp_path):
    name, settings, figure, factor = RECIPES[recipe]
    settings = (
        settings | {"steps": 60} | ({} if name == "pretrain" else {"base_checkpoint_dir": base})
    )
    goodput = {"run_name": "run", "goodput_job_name": "job", "goodput_destination": path}

    plain = example(name, **settings, **goodput, enable_goodput_recording=False)
    assert [line["event"] for line in plain.lines] == ["start", *["step"] * 60, "end"]
    first, last = plain.first_and_last(figure)
    assert last > factor * first if figure == "reward" else last < factor * first
    assert not path.exists()

    settings |= {"checkpoint_dir": tmp_path / "saved", "checkpoint_period": 60}
    begun = example(name, **settings | {"steps": 10}, **goodput)
    resumed = example(name, **settings, env=variables(goodput))

    # Weights, optimizer, frozen model, data and rollouts must all carry on for these to agree.
    assert begun.by_step() | resumed.by_step() == pytest.approx(plain.by_step(), rel=1e-4)
    assert {batch.job for batch in read_batches(path)} == {"job"}
    # To read the base is a restore too.
    set_up = SET_UP if name == "pretrain" else [*SET_UP, "CHECKPOINT_RESTORE"]
    assert loop_story(read_events(path)) == [
        *(*set_up, "TRAINING_PREP_END", *steps(10), "CHECKPOINT_SAVE", "SUCCEEDED"),
        *(*set_up, "CHECKPOINT_RESTORE", "TRAINING_PREP_END"),
        *(*steps(10, 60), "CHECKPOINT_SAVE", "SUCCEEDED"),
    ]

    # A policy starts as its reference, which then stays behind.
    if name == "dpo":
        assert plain.by_step()[0] == pytest.approx(math.log(2), abs=1e-4)
    if name == "rl":
        assert plain.by_step("kl")[0] < 1e-4 < 0.5 < plain.by_step("kl")[59]


def test_a_base_made_at_start_up_is_the_one_that_pretrain_makes(example, base):
    made_here = example("sft", steps=3)
    assert made_here.by_step() == pytest.approx(
        example("sft", steps=3, base_checkpoint_dir=base).by_step(), rel=1e-3
    )


def test_lora_starts_as_its_base_and_saves_only_adapters(example, base, tmp_path):
    common = {"steps": 1, "base_checkpoint_dir": base}
    lora = example("sft", **common, **RECIPES["lora"][1], checkpoint_dir=tmp_path)
    assert lora.by_step() == pytest.approx(example("sft", **common).by_step())

    refused = example("dpo", base_checkpoint_dir=tmp_path)
    assert refused.status == 2
    assert "base_checkpoint_dir" in refused.err
    assert "missing" in refused.err


def test_a_base_that_is_missing_or_of_another_size_fails_the_job(example, base, settings, tmp_path):
    for wrong, reason in [
        ({"base_checkpoint_dir": tmp_path / "typo"}, "holds no checkpoint"),
        ({"base_checkpoint_dir": base, "heads": 4}, "(1, 32, 3, 2, 16) there"),
    ]:
        run = example("sft", **wrong, **settings)
        assert run.status == 2
        assert "base_checkpoint_dir" in run.err
        assert reason in run.err
    assert not (tmp_path / "typo").exists()
    failed = [*SET_UP, "TRAINING_PREP_END", "FAILED"]
    assert loop_story(read_events(settings["goodput_destination"])) == failed * 2


def test_checkpoints_of_another_size_are_refused_and_kept(example, base, tmp_path):
    saved = shutil.copytree(base, tmp_path / "saved")
    run = example("pretrain", layers=2, steps=400, checkpoint_dir=saved)
    assert run.status == 2
    assert "checkpoint_dir" in run.err
    assert "another recipe or model size" in run.err
    assert [folder.name for folder in saved.iterdir()] == ["300"]


def test_a_checkpoint_dir_that_is_a_file_is_named(example, path):
    path.touch()
    run = example("pretrain", checkpoint_dir=path)
    assert run.status == 2
    assert "checkpoint_dir: " in run.err
