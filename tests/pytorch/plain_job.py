"""Hand-written loops of the usual shapes, with a clock of their own. They know nothing of us."""

import argparse
import contextlib
import hashlib
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

STEPS, IN_EPOCH = 30, 10
WORK_SECONDS, LOAD_SECONDS, EVAL_SECONDS = 0.1, 0.02, 0.1
torch.set_num_threads(1)


def say(**fields):
    if os.environ.get("RANK", "0") == "0":
        os.write(1, f"\nTIMER {json.dumps(fields)}\n".encode())


class Clock:
    """A step's work is the time since the last step, without what else the loop has timed."""

    def __init__(self, stop_at, pace):
        self._stop_at, self._pace = stop_at, pace
        self.restart()

    def restart(self):
        self._since = time.time()

    def sleep(self, seconds):
        time.sleep(seconds * self._pace)

    @contextlib.contextmanager
    def timing(self, name):
        began = time.time()
        yield
        seconds = time.time() - began
        self._since += seconds
        say(**{name: seconds})

    def batches(self, loader):
        with self.timing("data"):
            iterator = iter(loader)
        while True:
            with self.timing("data"):
                batch = next(iterator, None)
            if batch is None:
                return
            yield batch

    def step_done(self, step):
        say(step=step, work=time.time() - self._since)
        self.restart()
        if step + 1 == self._stop_at:
            say(waiting=os.getpid())
            signal.pause()


class Rows(torch.utils.data.Dataset):
    def __init__(self, length, clock, seconds):
        self._length, self._clock, self._seconds = length, clock, seconds

    def __len__(self):
        return self._length

    def __getitem__(self, index):
        self._clock.sleep(self._seconds)
        return torch.arange(4.0).add(index).sin()


def epochs(path, clock):
    """Adam, a worker, an evaluation after each epoch, and a file that is renamed into place."""
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    optimizer, first = torch.optim.AdamW(model.parameters()), 0
    if path.exists():
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["epoch"] + 1
    train = DataLoader(Rows(IN_EPOCH, clock, LOAD_SECONDS), shuffle=True, num_workers=1)
    validation = DataLoader(Rows(4, clock, 0))
    clock.restart()
    for epoch in range(first, STEPS // IN_EPOCH):
        torch.manual_seed(epoch)
        model.train()
        for index, batch in enumerate(clock.batches(train)):
            optimizer.zero_grad()
            clock.sleep(WORK_SECONDS)
            model(batch).square().mean().backward()
            optimizer.step()
            clock.step_done(epoch * IN_EPOCH + index)
        with clock.timing("eval"):
            model.eval()
            for batch in validation:
                with torch.no_grad():
                    model(batch)
                    clock.sleep(EVAL_SECONDS)
        with clock.timing("save"):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"epoch": epoch}, path.with_suffix(".tmp"))
            path.with_suffix(".tmp").replace(path)
    return model


def accumulation(path, clock):
    """Plain SGD, two microbatches, a scaler that skips, and a last microbatch that is left over."""
    model = nn.Linear(4, 4)
    optimizer, first = torch.optim.SGD(model.parameters(), lr=0.1), 0
    scaler = torch.amp.GradScaler("cpu")
    if path.exists():
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        scaler.load_state_dict(saved["scaler"])
        first = saved["microbatches"]
    rows = Rows(2 * STEPS + 1, clock, LOAD_SECONDS)
    loader = DataLoader(rows, sampler=range(first, len(rows)))
    clock.restart()
    for index, batch in enumerate(clock.batches(loader), first):
        clock.sleep(WORK_SECONDS / 2)
        with torch.autocast("cpu"):
            loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        if index % 2:
            if index // 2 in (0, 4, 13):
                model.bias.grad.fill_(float("inf"))
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            clock.step_done(index // 2)
        if (index + 1) % (2 * IN_EPOCH) == 0:
            with clock.timing("save"), path.open("wb") as file:
                state = {"model": model.state_dict(), "scaler": scaler.state_dict()}
                torch.save(state | {"microbatches": index + 1}, file)
    return model


def two_optimizers(path, clock):
    """No DataLoader, a load before the optimizers exist, and an evaluation by the modes alone."""
    model, first = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1)]), 0
    if path.exists():
        first, weights = torch.load(path)
        model.load_state_dict(weights)
    generator, critic = model
    optimizers = [torch.optim.SGD(part.parameters(), lr=0.1) for part in (critic, generator)]
    clock.restart()
    for step in range(first, STEPS):
        for sign, optimizer in zip((1, -1), optimizers, strict=True):
            optimizer.zero_grad()
            # The accounting ends a step at its first update, and so does this clock.
            clock.sleep(WORK_SECONDS if sign == 1 else 0)
            (sign * critic(generator(torch.ones(4) / (step + 1)))).sum().backward()
            optimizer.step()
        clock.step_done(step)
        if (step + 1) % IN_EPOCH == 0:
            with clock.timing("eval"):
                model.eval()
                clock.sleep(4 * EVAL_SECONDS)
                model.train()
            with clock.timing("save"):
                torch.save((step + 1, model.state_dict()), path)
    return model


def distributed(path, clock):
    """DDP, and a distributed checkpoint that has no count of steps."""
    from torch.distributed.checkpoint import async_save, load, save
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    first = len(list(path.glob("*/.metadata")))
    if first:
        load(saved := state(), checkpoint_id=path / str(first - 1))
        weights, moments = saved.values()
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    # Each rank has the same rows, so that one rank alone comes to the same weights.
    loader = DataLoader(Rows(IN_EPOCH, clock, LOAD_SECONDS))
    clock.restart()
    for epoch in range(first, STEPS // IN_EPOCH):
        for index, batch in enumerate(clock.batches(loader)):
            optimizer.zero_grad()
            clock.sleep(WORK_SECONDS)
            model(batch).square().mean().backward()
            optimizer.step()
            clock.step_done(epoch * IN_EPOCH + index)
        with clock.timing("save"):
            if epoch:
                save(state(), checkpoint_id=path / str(epoch))
            else:
                async_save(state(), checkpoint_id=path / str(epoch)).result()
    torch.distributed.destroy_process_group()
    return model


def compiled(path, clock):
    """The whole step is compiled, and then the optimizer alone."""
    from torch._dynamo.utils import counters

    model = nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    update = torch.compile(optimizer.step, backend="eager")

    @torch.compile(backend="eager")
    def step(batch):
        model.train()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    for batch in DataLoader(Rows(IN_EPOCH, clock, 0)):
        step(batch)
    for _ in range(STEPS - IN_EPOCH):
        model(torch.ones(4)).sum().backward()
        update()
    graphs = counters["stats"]["unique_graphs"], counters["stats"]["calls_captured"]
    say(graphs=[*graphs, sum(counters["graph_break"].values())])
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--stop-at", type=int, help="wait to be killed after so many steps")
    parser.add_argument("--pace", type=float, default=1)
    options = parser.parse_args()
    for shape in options.shapes:
        torch.manual_seed(0)
        random.seed(0)
        trained = globals()[shape](options.folder / shape, Clock(options.stop_at, options.pace))
        weights = [each.tolist() for each in trained.parameters()]
        say(result=hashlib.sha256(repr([weights, random.random()]).encode()).hexdigest())
    sys.stdout.flush()
