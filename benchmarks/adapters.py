"""What the adapters of torchtitan and DeepSpeed cost a real step.

As in rank_timing.py, the trainer times our code in place, with caches as cold as training leaves
them, and holds that against the CPU time of its step. The models are tiny, which raises the share.
"""

import json
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import Targets

from support.launched import run, snapshots

ROOT = Path(__file__).resolve().parents[1]
VENV, JOBS = ROOT / ".venv-torch", ROOT / "tests/pytorch"
ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
ON_LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "GLOO_SOCKET_IFNAME": "lo"}
FIRST_STEPS, STEPS = 10, 110
BATCH, TOKENS, VOCABULARY = 4, 64, 256


class Meter:
    """Adds up the time in all watchers and in the optimizer's hooks, the recorder's included."""

    def __init__(self):
        from goodstream.trainers.adapters import patches
        from goodstream.trainers.recorder import GoodputRecorder

        self.figures, self._seconds, self._step_began = [], 0.0, 0.0
        patches.before_call = self._metered(patches.before_call)
        patches.after_call = self._metered(patches.after_call)
        record_result, self._has_step_ended = GoodputRecorder.record_step_result, False

        def note_result(*args):
            record_result(*args)
            self._has_step_ended = True

        GoodputRecorder.record_step_result = note_result

    def _metered(self, function):
        def metered(*args):
            began = time.perf_counter()
            value = function(*args)
            self._seconds += time.perf_counter() - began
            if self._has_step_ended:
                self._end_step()
            return value

        return metered

    def _end_step(self):
        if not self.figures:
            optimizers = sys.modules["torch.optim.optimizer"]
            for when in "pre", "post":
                hooks = getattr(optimizers, f"_global_optimizer_{when}_hooks")
                hooks.update({key: self._metered(hook) for key, hook in hooks.items()})
        self.figures.append((self._seconds, time.thread_time() - self._step_began))
        self._has_step_ended, self._seconds, self._step_began = False, 0.0, time.thread_time()


def torchtitan():
    """The tests' recipe: one layer of its Llama for debugging, and two microbatches a step."""
    sys.path.insert(0, str(JOBS))
    sys.argv[1:] = ".", f"--steps={STEPS}"
    runpy.run_path(str(JOBS / "torchtitan_job.py"), run_name="__main__")


def deepspeed():
    """The GPT-2 of rank_timing.py, under ZeRO-2."""
    import deepspeed
    import torch
    import transformers

    torch.set_num_threads(1)
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    size = {"n_embd": 128, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_positions=TOKENS, **size)
    model = transformers.GPT2LMHeadModel(config)
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters()),
        config={"train_batch_size": BATCH, "zero_optimization": {"stage": 2}},
    )
    rows = torch.randint(VOCABULARY, (BATCH * STEPS, TOKENS))
    for batch in torch.utils.data.DataLoader(rows, BATCH):
        engine.backward(engine(input_ids=batch, labels=batch).loss)
        engine.step()


def cost(trainer, folder, targets):
    events = folder / "events.jsonl"
    launcher = [VENV / "bin/goodstream", "exec", "--destination", events, "--"]
    env = {**ONE_RANK, **ON_LOOPBACK, "PYTHONPATH": f"{JOBS.parent}:{VENV / 'apart'}"}
    output = run(*launcher, VENV / "bin/python", __file__, trainer, cwd=folder, env=env)
    assert "goodstream:" not in output, output[-5_000:]
    assert snapshots(events)[0]["tokens"], "the adapter did not record the steps"
    steps = json.loads((folder / "figures.json").read_text())[FIRST_STEPS:]
    # Medians, which leave out the saves, and another process's turns on the core.
    ours, whole = map(statistics.median, zip(*steps, strict=True))
    print(
        f"{trainer}: recording takes {1e6 * ours:.0f} µs of a step of {1e3 * whole:.1f} ms of CPU"
    )
    targets.at_most(f"its share under {trainer}", 100 * ours / whole, 1, "%")


TRAINERS = {"torchtitan": torchtitan, "DeepSpeed": deepspeed}

if __name__ == "__main__" and len(sys.argv) > 1:
    meter = Meter()
    TRAINERS[sys.argv[1]]()
    Path("figures.json").write_text(json.dumps(meter.figures))
elif __name__ == "__main__":
    targets = Targets()
    for trainer in TRAINERS:
        with tempfile.TemporaryDirectory() as folder:
            cost(trainer, Path(folder), targets)
    targets.exit()
