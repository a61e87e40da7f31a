"""What it costs a real trainer's step to measure every rank's own time.

Steps vary by far more than 1%, so runs with and without cannot show it. Each rank times the
measuring code in place instead, with caches as cold as training leaves them, and holds that against
the CPU time of its step. Part of this timing is counted too, a step lasts longer than its CPU time,
and the model is tiny. All three raise the share.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from inspect import isfunction
from pathlib import Path

from measure import Targets

from support.launched import run, snapshots

VENV = Path(".venv-torch").absolute()
TORCHRUN = [
    *(VENV / "bin/python", "-m", "torch.distributed.run", "--nproc-per-node=4"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
FIRST_STEPS, STEPS = 10, 210
BATCH, TOKENS, VOCABULARY = 4, 64, 256


def variable(function, name):
    return function.__closure__[function.__code__.co_freevars.index(name)]


class Meter:
    """Adds up the time in the timer's methods and in the functions that stand in for torch's."""

    def __init__(self, torch):
        self._torch = torch
        self._steps, self._figures = 0, []
        self._is_ours, self._since, self._seconds = False, 0.0, 0.0

    def step_ended(self):
        self._steps += 1
        if self._steps == FIRST_STEPS:
            self._begin()
        elif self._steps > FIRST_STEPS:
            self._figures.append((self._seconds, time.thread_time() - self._step_began))
        if self._steps == STEPS:
            Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(self._figures))
        self._seconds, self._step_began = 0.0, time.thread_time()

    def _begin(self):
        from goodstream.trainers.ranks import torch_waits
        from goodstream.trainers.registry import running_job

        timer, distributed = running_job().rank_timer, self._torch.distributed
        for name in "step_began", "load_changed", "result_came":
            setattr(timer, name, self._metered(getattr(timer, name), is_ours=True))
        # The backward pass calls back what this hook has queued.
        add_hook = variable(self._torch.autograd._engine_run_backward, "add_hook").cell_contents
        hook = variable(add_hook, "before_gradients")
        queue = variable(hook.cell_contents, "queue")
        plain_queue = queue.cell_contents
        queue.cell_contents = lambda callback: plain_queue(self._metered(callback, is_ours=True))
        hook.cell_contents = self._metered(hook.cell_contents, is_ours=True)
        for owner in distributed, distributed.ProcessGroup, distributed.Work, self._torch.autograd:
            for name, function in list(vars(owner).items()):
                if isfunction(function) and function.__globals__ is vars(torch_waits):
                    cell = variable(function, "original")
                    cell.cell_contents = self._metered(cell.cell_contents, is_ours=False)
                    setattr(owner, name, self._metered(function, is_ours=True))

    def _metered(self, function, is_ours):
        def metered(*args, **kwargs):
            was_ours = self._switch(is_ours)
            value = function(*args, **kwargs)
            self._switch(was_ours)
            return value

        return metered

    def _switch(self, is_ours):
        was_ours, self._is_ours = self._is_ours, is_ours
        if was_ours and not is_ours:
            self._seconds += time.perf_counter() - self._since
        elif is_ours and not was_ours:
            self._since = time.perf_counter()
        return was_ours


def train(kind):
    """In each rank."""
    import torch
    import transformers
    from torch.distributed.fsdp import fully_shard

    size = {"n_embd": 128, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_positions=TOKENS, **size)
    model = transformers.GPT2LMHeadModel(config)
    rows = torch.randint(VOCABULARY, (4 * BATCH * STEPS, TOKENS))
    data = [{"input_ids": row, "labels": row} for row in rows]
    torch.distributed.init_process_group("gloo")
    meter = Meter(torch)

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            meter.step_ended()

    if kind == "DDP":
        arguments = transformers.TrainingArguments(
            max_steps=STEPS,
            per_device_train_batch_size=BATCH,
            save_strategy="no",
            use_cpu=True,
            ddp_backend="gloo",
            report_to="none",
        )
        transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Callback()]).train()
    else:
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (4,))
        for module in *model.transformer.h, model:
            fully_shard(module, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in torch.utils.data.DataLoader(data[: BATCH * STEPS], BATCH):
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            meter.step_ended()
    torch.distributed.destroy_process_group()


def cost(kind, what, folder, targets):
    events = folder / "events.jsonl"
    launcher = [VENV / "bin/goodstream", "exec", "--destination", events, "--"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path("tests").absolute())}
    output = run(*launcher, *TORCHRUN, __file__, kind, cwd=folder, env=env, seconds=3_600)
    assert "goodstream:" not in output, output[-5_000:]
    assert snapshots(events)[0]["imbalance_seconds"] is not None, "the ranks were not measured"
    steps = [step for path in folder.glob("rank-*.json") for step in json.loads(path.read_text())]
    # Medians, since another process may have had the core in the middle of a measurement.
    ours, whole = map(statistics.median, zip(*steps, strict=True))
    print(f"{what}: measuring takes {1e6 * ours:.0f} µs of a step of {1e3 * whole:.1f} ms of CPU")
    targets.at_most(f"its share under {kind}", 100 * ours / whole, 1, "%")


if __name__ == "__main__" and len(sys.argv) > 1:
    train(sys.argv[1])
elif __name__ == "__main__":
    targets = Targets()
    for kind, what in ("DDP", "Hugging Face's Trainer"), ("FSDP2", "A hand-written loop"):
        with tempfile.TemporaryDirectory() as folder:
            cost(kind, what, Path(folder), targets)
    targets.exit()
