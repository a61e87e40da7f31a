"""Four ranks train a small model, and one may be slow. It knows nothing of goodstream."""

import argparse
import contextlib
import datetime
import hashlib
import json
import os
import time

import torch
import torch.distributed as dist
from torch.distributed import all_reduce
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("trainer")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--slow-rank", type=int, help="by default, another in each step")
parser.add_argument("--compute-delay", type=float, default=0, help="for each microbatch")
parser.add_argument("--data-delay", type=float, default=0, help="likewise")
parser.add_argument("--rank-zero-saves", action="store_true")
parser.add_argument("--products", type=int, default=0, help="of matrices, for each microbatch")
parser.add_argument("--device-seconds", type=float, default=0.02)
options = parser.parse_args()
MICROBATCHES, WIDTH = 2, 16
MATRIX = torch.ones(256, 256)


def say(**fields):
    os.write(1, f"\nRESULT {json.dumps(fields)}\n".encode())


def delay(seconds, microbatch):
    slow_rank = microbatch // MICROBATCHES % 4 if options.slow_rank is None else options.slow_rank
    time.sleep(seconds if dist.get_rank() == slow_rank else 0)


class Data(torch.utils.data.Dataset):
    batches = 0

    def __len__(self):
        return 100_000

    def __getitems__(self, indices):
        delay(options.data_delay, self.batches)
        self.batches += 1
        return [{"x": row} for row in torch.randn(len(indices), WIDTH)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(2))
        # It has buffers, which DDP broadcasts as a forward pass begins.
        self.norm = torch.nn.BatchNorm1d(WIDTH)
        self.batches = 0

    def forward(self, x):
        hidden = self.norm(self.first(x))
        self.take_time()
        return {"loss": self.second(hidden).square().mean()}

    @torch.compiler.disable
    def take_time(self):
        for _ in range(options.products):
            MATRIX @ MATRIX
        time.sleep(options.device_seconds)
        delay(options.compute_delay, self.batches)
        self.batches += 1


class SlowToSave:
    def __reduce__(self):
        time.sleep(0.2)
        return int, ()


def loop(model, without_sync=contextlib.nullcontext, average=lambda: None, wrap=lambda f: f):
    @wrap
    def last_microbatch(batch):
        loss = model(**batch)["loss"]
        loss.backward()
        average()
        return loss

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(DataLoader(Data(), batch_size=8))
    ends = []
    for step in range(options.steps):
        with without_sync():
            model(**next(batches))["loss"].backward()
        loss = last_microbatch(next(batches))
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.monotonic())
        if options.rank_zero_saves and dist.get_rank() == 0 and step % 3 == 0:
            torch.save({"model": model.state_dict(), "more": SlowToSave()}, f"step-{step}.pt")
    if dist.get_rank() == 0:
        digest = hashlib.sha1(loss.detach().numpy().tobytes()).hexdigest()
        frames = torch._dynamo.utils.counters["frames"]["total"]
        say(seconds=ends[-1] - ends[0], loss=digest, compiled_frames=frames)


def ddp():
    model = DistributedDataParallel(Model())
    loop(model, model.no_sync)


def compiled():
    model = DistributedDataParallel(Model())

    def meet():
        dist.barrier(async_op=True).wait()

    loop(model, model.no_sync, meet, lambda step: torch.compile(step, backend="aot_eager"))


class OwnWork(dist.Work):
    """As torchft has them."""

    def wait(self, *args):
        with contextlib.suppress(RuntimeError):
            super().wait(datetime.timedelta(milliseconds=1))
        self.calls = getattr(self, "calls", 0) + 1
        return True


def by_hand():
    model = Model()

    def average():
        first, *others = (each.grad.div_(4) for each in model.parameters())
        for work in [dist.all_reduce(each, async_op=True) for each in others]:
            work.wait()
        all_reduce(first)
        (own := OwnWork()).wait()
        assert own.calls == 1

    loop(model, average=average)


def functional():
    from torch.distributed._functional_collectives import all_reduce

    model = Model()

    def average():
        for each in model.parameters():
            each.grad = all_reduce(each.grad / 4, "sum", dist.group.WORLD).wait()

    loop(model, average=average)


def fsdp():
    from torch.distributed.fsdp import FullyShardedDataParallel

    loop(FullyShardedDataParallel(Model(), device_id=torch.device("cpu")))


def fsdp2():
    from torch.distributed.fsdp import fully_shard

    model, mesh = Model(), dist.device_mesh.init_device_mesh("cpu", (4,))
    for module in model.first, model.second, model:
        fully_shard(module, mesh=mesh)
    loop(model, average=lambda: torch.nn.utils.clip_grad_norm_(model.parameters(), 1).full_tensor())


def hugging_face():
    import transformers

    arguments = transformers.TrainingArguments(
        output_dir="saved",
        max_steps=options.steps,
        gradient_accumulation_steps=MICROBATCHES,
        logging_steps=1,
        save_steps=10,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
    )
    transformers.Trainer(Model(), arguments, train_dataset=Data()).train()


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch, index):
            loss = self.model(**batch)["loss"]
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=4,
        max_steps=options.steps,
        accumulate_grad_batches=MICROBATCHES,
    )
    trainer.fit(Module(), DataLoader(Data(), batch_size=8))


torch.set_num_threads(1)
torch.manual_seed(int(os.environ["RANK"]))
dist.init_process_group("gloo")
globals()[options.trainer]()
dist.barrier()
dist.destroy_process_group()
