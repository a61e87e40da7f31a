"""The names of Hugging Face and Lightning jobs that have none of their own."""

import re
import sys

import pytest

from support.launched import run, snapshots, under_exec

HUGGING_FACE = """
import os, sys, torch, transformers
assert not os.path.exists("fail early")
arguments = transformers.TrainingArguments(output_dir={folder}, max_steps=2, use_cpu=True)
assert not os.path.exists("fail late")
config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)
data = [dict.fromkeys(["input_ids", "labels"], torch.arange(4))] * 16
trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data)
if "GOODSTREAM_LAUNCHER" not in os.environ:
    from goodstream.trainers import HuggingFaceCallback
    trainer.add_callback(HuggingFaceCallback())
trainer.train()
"""
LIGHTNING = """
import os, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

callbacks = []
if "GOODSTREAM_LAUNCHER" not in os.environ:
    from goodstream.trainers import LightningCallback
    callbacks.append(LightningCallback())
lightning.Trainer(max_steps=2, callbacks=callbacks).fit(Model(), torch.ones(4, 1))
"""


def project(folder, script):
    folder.mkdir()
    (folder / "train.py").write_text(script)
    return folder


@pytest.mark.parametrize(
    ("script", "ending"),
    [(HUGGING_FACE.format(folder='"outputs"'), "outputs"), (LIGHTNING, "Model")],
    ids=["hugging_face", "lightning"],
)
def test_two_teams_are_two_jobs_under_exec_and_with_the_callback(path, script, ending):
    a, b = (project(path.parent / team, script) for team in "ab")
    for folder, before in (a, under_exec(path)), (b, under_exec(path)), (b, []):
        env = {"GOODSTREAM_DESTINATION": str(path)}
        run(*before, sys.executable, "train.py", cwd=folder, env=env)
    names = sorted({job["job"] for job in snapshots(path)})
    assert [re.sub("-[0-9a-f]{6}$", "", name) for name in names] == [f"a-{ending}", f"b-{ending}"]


@pytest.mark.parametrize(
    ("folder", "fault"), [('"outputs"', "fail early"), ('"OUTPUTS".lower()', "fail late")]
)
def test_a_crash_before_the_trainer_exists_and_the_next_run_are_one_job(path, folder, fault):
    team = project(path.parent / "a", HUGGING_FACE.format(folder=folder))
    (team / fault).touch()
    run(*under_exec(path), sys.executable, "train.py", cwd=team, status=1)
    assert [job["state"] for job in snapshots(path)] == ["failed"]
    (team / fault).unlink()
    run(*under_exec(path), sys.executable, "train.py", cwd=team)
    assert [(job["state"], job["disruptions"]) for job in snapshots(path)] == [("finished", 1)]
