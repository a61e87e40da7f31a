"""Runs a script's cases one after another, in forks, since its imports take longer than they do."""

import argparse
import json
import multiprocessing
import os
import time
from pathlib import Path

import torch

# Each script adds its own.
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("cases", nargs="*")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--stop-at", type=int, help="wait there to be killed")
parser.add_argument("--pace", type=float, default=0)


def say(**fields):
    if os.environ["RANK"] == "0":
        os.write(1, f"\nTIMER {json.dumps(fields)}\n".encode())


def wait_to_be_killed():
    say(waiting=os.getpid())
    time.sleep(600)


def run_in_forks(train, cases, folder):
    """A case is a job's name, and then perhaps a colon and its number of ranks."""
    for case in cases:
        name, _, ranks = case.partition(":")
        os.environ.update(GOODSTREAM_RUN_NAME=name, WORLD_SIZE=ranks or "1")
        fork = multiprocessing.get_context("fork").Process
        processes = [
            fork(target=_run_rank, args=(train, name, folder, rank))
            for rank in range(int(ranks or 1))
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == 0


def _run_rank(train, name, folder, rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/{name}.store", rank=rank, world_size=int(os.environ["WORLD_SIZE"])
    )
    say(case=name)
    train(name)
