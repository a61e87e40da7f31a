"""What trainers log to TensorBoard, W&B and JSON, and the files that hold it."""

import json
import os
import struct
import zlib
from datetime import timedelta

from goodstream.protos.wandb_pb2 import WandbRecord
from support.simulated.outputs import write_board
from support.simulated.simulator import EPOCH

BLOCK_BYTES = 2**15


class Trainer:
    """One call of Hugging Face's `train`. A step takes 10 s, and an evaluation 50 s."""

    def __init__(self, start=EPOCH, resumed=0, eval_steps=0, **settings):
        self.start = self.now = start
        self.step, self._eval_steps = resumed, eval_steps
        self.settings = {
            **{"logging_strategy": "steps", "logging_steps": 10, "max_steps": -1},
            **{"save_strategy": "steps", "save_steps": 20, "per_device_train_batch_size": 8},
            **settings,
        }
        self.rows = []

    def train(self, until):
        while self.step < until:
            self.now, self.step = self.now + 10, self.step + 1
            if self.step % self.settings["logging_steps"] == 0:
                row = {"train/loss": 2.0, "train/grad_norm": 1.0, "train/learning_rate": 0.1}
                if self.settings.get("include_num_input_tokens_seen"):
                    row["train/num_input_tokens_seen"] = 512 * self.step
                    row["train/train_runtime"] = self.now - self.start
                self._log(row)
            if self._eval_steps and self.step % self._eval_steps == 0:
                self.now += 50
                self._log({"eval/loss": 2.0, "eval/runtime": 50.0})
        return self

    def finish(self):
        self._log({"train/train_runtime": self.now - self.start, "train/train_loss": 2.0})
        return self

    def board(self, path):
        scalars = [(at, step, *each) for at, step, row in self.rows for each in row.items()]
        text = {"args/text_summary": json.dumps(self.settings)}
        return write_board(path, self.start, scalars, text)

    def wandb(self, **run):
        """It puts the totals in the summary, and leaves them out of the rows."""
        wandb = Wandb(self.start, **run).add(config=items(self.settings))
        for index, (at, step, row) in enumerate(self.rows):
            totals = [tag for tag in row if tag.startswith("train/train_")]
            for tag in totals:
                wandb.add(summary=items({tag.removeprefix("train/"): row[tag]}))
            row = {tag: number for tag, number in row.items() if tag not in totals}
            wandb.log(at, index, row | {"train/global_step": step})
        return wandb

    def trainer_log(self, path, total):
        """Adds to the file, as LLaMA-Factory does."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            for at, step, row in self.rows:
                losses = {"loss": row.get("train/loss"), "eval_loss": row.get("eval/loss")}
                line = {"current_steps": step, "total_steps": total, "epoch": row["train/epoch"]}
                line |= {name: loss for name, loss in losses.items() if loss}
                line["elapsed_time"] = str(timedelta(seconds=at - self.start))
                print(json.dumps(line), file=file)
        os.utime(path, (self.rows[-1][0],) * 2)
        return path

    def _log(self, row):
        self.rows.append((self.now, self.step, row | {"train/epoch": self.step / 20}))


def items(values):
    return {"items": [{"key": key, "json": json.dumps(value)} for key, value in values.items()]}


class Wandb:
    """One process's run file."""

    def __init__(self, start=EPOCH, id="a1", name="", config=None):
        self.start = self.now = start
        self.id, self.records = id, []
        run = {"id": id, "name": name, "config": items(config or {})}
        self.add(run=run | {"start_time": {"seconds": int(start)}})

    def add(self, **record):
        self.records.append(WandbRecord(**record).SerializeToString())
        return self

    def log(self, at, step, row):
        self.now = at
        return self.add(history=items(row | {"_step": step, "_timestamp": at}))

    def train(self, steps, row=lambda step: {"loss": 2.0}):
        """Each takes 10 s."""
        for step in steps:
            self.log(self.now + 10, step, row(step))
        return self

    def say(self, *lines):
        for line in lines:
            self.add(output={"time": {"seconds": int(self.now)}, "text": f"{line}\n".encode()})
        return self

    def exit(self, code=0):
        return self.add(exit={"code": code})

    def write(self, folder):
        path = folder / f"wandb/run-20260528_{int(self.start) % 10**6:06}-{self.id}"
        path.mkdir(parents=True, exist_ok=True)
        path /= f"run-{self.id}.wandb"
        path.write_bytes(framed(self.records))
        return path


def framed(records):
    """In pieces that do not cross a block's end. A piece's type says if it is first, and last."""
    data = bytearray(b":W&B\xe1\xbe\0")
    for rest in records:
        is_first = True
        while rest:
            if (room := -len(data) % BLOCK_BYTES) < 7:
                data, room = data + bytes(room), BLOCK_BYTES
            piece, rest = rest[: room - 7], rest[room - 7 :]
            kind = (2 if rest else 1) if is_first else (3 if rest else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece
            is_first = False
    return bytes(data)
