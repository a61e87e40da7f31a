"""What both trainers' scripts share: slow data, and timers of their own that they print."""

import argparse
import json
import os
import signal
import time
from pathlib import Path

import torch

TOKENS, VOCABULARY = 64, 256
torch.set_num_threads(1)

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--kill-at", type=int)
parser.add_argument("--terminate-at", type=int)
parser.add_argument("--fail-at", type=int)
parser.add_argument("--nan-at", type=int)
parser.add_argument("--rank-one-fills-the-disk-at", type=int)
parser.add_argument("--stop-at", type=int, help="as a callback does that watches the time")
parser.add_argument("--stop-early", action="store_true", help="with the framework's own callback")
parser.add_argument("--tune", action="store_true", help="search for a learning rate first")
parser.add_argument("--two-optimizers", action="store_true")
parser.add_argument("--tensorboard", action="store_true")
parser.add_argument("--data-seconds", type=float, default=0.02)
parser.add_argument("--by-hand", action="store_true")
parser.add_argument("--own-job", action="store_true")
parser.add_argument("--package", default="lightning.pytorch")
parser.add_argument("--strategy", default="auto")
options = parser.parse_args()
Path(options.folder).mkdir(exist_ok=True)


def say(**fields):
    if os.environ.get("RANK", "0") == "0":
        os.write(1, f"\nTIMER {json.dumps(fields)}\n".encode())


def step_done(steps):
    """Returns whether the script wants to stop."""
    say(steps=steps, at=time.time())
    if steps == options.kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    if steps == options.terminate_at:
        os.kill(os.getppid(), signal.SIGTERM)
    if steps == options.fail_at:
        raise ValueError("the loss is not finite")
    if steps == options.rank_one_fills_the_disk_at and os.environ["RANK"] == "1":
        Path("/dev/full").write_text("x")
    return steps == options.stop_at


def spoil(model, steps):
    if steps == options.nan_at:
        next(model.parameters()).data.fill_(float("nan"))


class Text(torch.utils.data.Dataset):
    def __init__(self, length, seconds=0):
        self._length, self._seconds = length, seconds

    def __len__(self):
        return self._length

    def __getitems__(self, indices):
        began = time.time()
        time.sleep(self._seconds)
        rows = torch.randint(VOCABULARY, (len(indices), TOKENS))
        if self._seconds:
            say(data=time.time() - began)
        return [{"input_ids": row, "labels": row} for row in rows]

    def __getitem__(self, index):
        return self.__getitems__([index])[0]
