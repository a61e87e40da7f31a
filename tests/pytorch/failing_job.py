"""A job of four gloo ranks in which one comes to grief. It knows nothing of goodstream.

failing_job.py FOLDER LOOP FATE...

Each attempt has a fate: `raise`, `kill` or `hang` for rank 1 in its sixth step, `rendezvous`, or
`none`. LOOP is `plain`, `spawn` or `trainer`.
"""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
from torch import distributed
from torch.distributed.elastic.multiprocessing.errors import record

FOLDER, LOOP, *FATES = sys.argv[1:]
ATTEMPT = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
FATE = FATES[ATTEMPT]
RANKS = 4


def augment(rank, step):
    if (rank, step) == (1, 5):
        if FATE == "raise":
            raise MemoryError("a secret")
        if FATE == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if FATE == "hang":
            time.sleep(3_600)


class Model(torch.nn.Linear):
    steps = 0

    def forward(self, x):
        augment(distributed.get_rank(), self.steps)
        self.steps += 1
        return {"loss": super().forward(x).square().mean()}


@record
def plain(rank):
    if FATE == "rendezvous":
        distributed.init_process_group("gloo", world_size=RANKS + 1, timeout=timedelta(seconds=2))
    store = f"file://{FOLDER}/store-{ATTEMPT}"
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
    model = torch.nn.parallel.DistributedDataParallel(Model(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(20):
        time.sleep(0.1)
        model(torch.ones(4))["loss"].backward()
        optimizer.step()
    distributed.barrier()
    # Gloo's threads may abort the process while Python shuts down.
    distributed.destroy_process_group()


def with_trainer():
    import transformers

    arguments = transformers.TrainingArguments(
        output_dir=FOLDER, max_steps=20, use_cpu=True, ddp_backend="gloo", report_to="none"
    )
    data = [{"x": torch.ones(4)}] * 1_000
    transformers.Trainer(Model(4, 4), arguments, train_dataset=data).train()


if __name__ == "__main__":
    if LOOP == "spawn":
        torch.multiprocessing.spawn(plain, nprocs=RANKS)
    elif LOOP == "trainer":
        with_trainer()
    else:
        plain(int(os.environ["RANK"]))
