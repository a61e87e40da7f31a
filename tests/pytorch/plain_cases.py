"""Many short scripts in one, since importing torch takes seconds.

Each attempt is a fork, from before anything has trained, and each case is a job of its own name.
"""

import copy
import io
import multiprocessing
import os
import pickle
import shutil
import sys
import threading
import time
from pathlib import Path

import torch
import torch._dynamo  # The first optimizer would import it, in each fork.
from safetensors.torch import load_file, save_file
from torch import load, nn, save
from torch.optim import SGD, Adam
from torch.utils.data import DataLoader

CASES = {}


def case(function):
    CASES[function.__name__] = [function]


def train(model, optimizer, steps, scheduler=None):
    for _ in range(steps):
        optimizer.zero_grad()
        time.sleep(0.003)
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def resumes(kind=SGD, keeps=(), then=None, **counters):
    """One attempt saves after 6 steps and fails after 8. The next loads that, and takes 4."""

    def parts():
        model = nn.Linear(2, 2)
        optimizer = kind(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def first():
        model, optimizer, scheduler = (own := parts()).values()
        train(model, optimizer, 6, scheduler)
        save({name: own[name].state_dict() for name in ("model", *keeps)} | counters, "saved")
        if then:
            then()
        train(model, optimizer, 2, scheduler)
        raise SystemExit(1)

    def second():
        saved, own = load("saved"), parts()
        for name in "model", *keeps:
            own[name].load_state_dict(saved[name])
        train(own["model"], own["optimizer"], 4)

    return [first, second]


def in_safetensors():
    def first():
        model, optimizer = model_and_optimizer()
        train(model, optimizer, 6)
        save_file(model.state_dict(), filename="saved")
        train(model, optimizer, 2)
        raise SystemExit(1)

    def second():
        saved = load_file("saved")
        model, optimizer = model_and_optimizer()
        model.load_state_dict(saved)
        train(model, optimizer, 4)

    return [first, second]


def lose_attribute():
    shutil.copyfile("saved", "copy")
    Path("copy").replace("saved")


def lose_home():
    shutil.rmtree(Path(os.environ["XDG_STATE_HOME"], "goodstream/checkpoints"))


def lose_notes():
    lose_attribute()
    lose_home()


OPTIMIZER, BOTH = ["optimizer"], ["optimizer", "scheduler"]
CASES |= {
    "weights_alone": resumes(),
    "safetensors": in_safetensors(),
    "copied": resumes(then=lose_attribute),
    "new_home": resumes(then=lose_home),
    "adam": resumes(Adam, OPTIMIZER, lose_notes, step=5),
    "step": resumes(SGD, OPTIMIZER, lose_notes, step=6, config={"steps": 99}),
    "last_step_and_scheduler": resumes(SGD, BOTH, lose_notes, step=5),
    "epoch_and_scheduler": resumes(SGD, BOTH, lose_notes, epoch=1, step=2),
    "epoch_alone": resumes(SGD, OPTIMIZER, lose_notes, epoch=1),
    "step_in_epoch": resumes(SGD, OPTIMIZER, lose_notes, epoch=1, step=2),
}


def model_and_optimizer(kind=SGD):
    model = nn.Linear(2, 2)
    return model, kind(model.parameters(), lr=0.1)


@case
def pretrained():
    """Another job's checkpoint, with its notes."""
    model, optimizer = model_and_optimizer()
    for other in "new_home", "adam":
        model.load_state_dict(load(f"../{other}/saved")["model"])
    train(model, optimizer, 4)


@case
def rollback():
    model, optimizer = model_and_optimizer()
    train(model, optimizer, 6)
    save((model.state_dict(), optimizer.state_dict()), buffer := io.BytesIO())
    train(model, optimizer, 2)
    model(torch.ones(2)).sum().backward()
    buffer.seek(0)
    for part, state in zip((model, optimizer), load(buffer), strict=True):
        part.load_state_dict(state)
    train(model, optimizer, 4)


@case
def saved_in_background():
    model, optimizer = model_and_optimizer()
    if Path("saved").exists():
        model.load_state_dict(load("saved"))
        train(model, optimizer, 4)
        return
    train(model, optimizer, 6)
    thread = threading.Thread(target=save, args=(model.state_dict(), "saved"))
    thread.start()
    thread.join()
    train(model, optimizer, 2)
    raise SystemExit(1)


@case
def saved_late_in_background():
    model, optimizer = model_and_optimizer(Adam)
    if Path("saved").exists():
        optimizer.load_state_dict(load("saved")["optimizer"])
        train(model, optimizer, 4)
        return
    train(model, optimizer, 6)
    snapshot = copy.deepcopy({"optimizer": optimizer.state_dict()})
    train(model, optimizer, 2)
    thread = threading.Thread(target=save, args=(snapshot, "saved"))
    thread.start()
    thread.join()
    raise SystemExit(1)


@case
def pickled():
    model, optimizer = model_and_optimizer(Adam)
    if Path("saved").exists():
        optimizer.load_state_dict(pickle.loads(Path("saved").read_bytes()))
        train(model, optimizer, 4)
        return
    train(model, optimizer, 6)
    Path("saved").write_bytes(pickle.dumps(optimizer.state_dict()))
    train(model, optimizer, 2)
    raise SystemExit(1)


@case
def scaler_skips():
    """Adam has not counted the first two steps, and the scaler's own state is not saved."""
    (model, optimizer), scaler = model_and_optimizer(Adam), torch.amp.GradScaler("cpu")
    steps = range(8)
    if is_resumed := Path("saved").exists():
        saved = load("saved")
        optimizer.load_state_dict(saved["optimizer"])
        steps = range(saved["iter_num"], 10)
    for step in steps:
        if step == 6 and not is_resumed:
            save({"optimizer": optimizer.state_dict(), "iter_num": step}, "saved")
            lose_notes()
        optimizer.zero_grad()
        time.sleep(0.003)
        scaler.scale(model(torch.ones(2)).sum()).backward()
        if step < 2:
            model.bias.grad.fill_(float("inf"))
        scaler.step(optimizer)
        scaler.update()
    raise SystemExit(not is_resumed)


for name in "saved_in_background", "saved_late_in_background", "pickled", "scaler_skips":
    CASES[name] *= 2


def beside_a_newer_best(has_optimizer):
    """The best model is read, and with an optimizer also kept beside the one that trains."""

    def first():
        model, optimizer = model_and_optimizer()
        for steps, file in (6, "last"), (1, "best"):
            train(model, optimizer, steps)
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
        train(model, optimizer, 1)
        raise SystemExit(1)

    def second():
        (model, optimizer), last, best = model_and_optimizer(), load("last"), load("best")
        model.load_state_dict(last["model"])
        if has_optimizer:
            copy.deepcopy(model).load_state_dict(best["model"])
            optimizer.load_state_dict(last["optimizer"])
        train(model, optimizer, 4)

    return [first, second]


CASES |= {"best_is_read": beside_a_newer_best(False), "best_is_kept": beside_a_newer_best(True)}


@case
def optimizer_is_moved():
    """As Accelerate moves it to the device. Adagrad has a state from the start."""
    model, optimizer = model_and_optimizer(torch.optim.Adagrad)
    for _ in range(2):
        optimizer.load_state_dict(optimizer.state_dict())
        train(model, optimizer, 2)


@case
def shared_weights():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    optimizers = [SGD(part.parameters()) for part in (*model, model)]
    for optimizer in 4 * optimizers:
        train(model, optimizer, 1)


@case
def data_in_files():
    model, optimizer = model_and_optimizer()
    for _ in range(4):
        save({"x": torch.ones(2)}, "rows")
        pickle.loads(pickle.dumps((load, load("rows"))))
        train(model, optimizer, 1)


@case
def folds():
    for _ in range(2):
        train(*model_and_optimizer(), 2)


@case
def closure():
    model, optimizer = model_and_optimizer(torch.optim.LBFGS)

    def loss():
        (value := model(torch.ones(2)).square().sum()).backward()
        return value

    for _ in range(4):
        optimizer.step(loss)


@case
def subclass():
    class Own(SGD):
        def step(self):
            super().step()

    model_and_optimizer()
    train(*model_and_optimizer(Own), 4)


@case
def optimized_inputs():
    model, optimizer = model_and_optimizer()
    for _ in range(4):
        train(model, SGD([torch.ones(2, requires_grad=True)]), 3)
        train(model, optimizer, 1)


@case
def no_backward():
    model, optimizer = model_and_optimizer()
    for _ in range(4):
        (model.bias.grad,) = torch.autograd.grad(model(torch.ones(2)).sum(), model.bias)
        optimizer.step()


@case
def breaks_after_a_load():
    model, optimizer = model_and_optimizer()
    for step, _ in enumerate(DataLoader(range(9))):
        if step == 4:
            break
        train(model, optimizer, 1)


@case
def critic_updates_more_often():
    (model, optimizer), (critic, critics) = model_and_optimizer(), model_and_optimizer()
    for _ in range(2):
        train(critic, critics, 2)
        train(model, optimizer, 1)


class Slow(list):
    def __getitem__(self, index):
        time.sleep(0.3)
        return super().__getitem__(index)


@case
def fetches_ahead():
    model, optimizer = model_and_optimizer()
    for _ in range(2):
        for _ in list(DataLoader(Slow(range(2)))):
            train(model, optimizer, 1)


@case
def evaluates_a_few_batches():
    model, optimizer = model_and_optimizer()
    validation = iter(DataLoader(range(99)))
    for _ in DataLoader(range(4)):
        train(model, optimizer, 1)
        with torch.no_grad():
            for _ in range(3):
                next(validation)
                time.sleep(0.02)


@case
def own_job():
    from goodstream.trainers import goodput_job

    with goodput_job({}):
        train(*model_and_optimizer(), 4)


@case
def own_steps():
    from goodstream.trainers import goodput_job

    model, optimizer = model_and_optimizer()
    with goodput_job({}) as recorder:
        for step in range(100, 104):
            train(model, optimizer, 1)
            recorder.record_step_start_time(step)
            train(model, optimizer, 1)


@case
def only_loads_data():
    Path("rows").write_bytes(pickle.dumps(list(DataLoader(range(4)))))
    assert not any(name.startswith("goodstream") for name in sys.modules)


@case
def only_infers():
    nn.Linear(2, 2).load_state_dict(load("../copied/saved")["model"])
    save(nn.Linear(2, 2).state_dict(), "converted")


@case
def unknown_version():
    del sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook
    train(*model_and_optimizer(), 4)
    save(load("../copied/saved"), "again")


def attempt(name, function):
    os.environ["GOODSTREAM_RUN_NAME"] = name
    os.chdir(name)
    function()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sorted(CASES, key=lambda name: name != "only_loads_data"):
        Path(name).mkdir()
        for function in CASES[name]:
            process = multiprocessing.get_context("fork").Process(
                None, attempt, args=(name, function)
            )
            process.start()
            process.join()
        assert process.exitcode == 0, name
        # Or each fork would. Only the first case must be without it.
        import goodstream.trainers  # noqa: F401
