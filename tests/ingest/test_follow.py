"""Logs that are read as they grow end with the figures of reading them whole."""

import gzip
import json
import random
import time

import pytest

from support.read_logs import open_logs, read, snapshot_of
from support.simulated.outputs import MaxText, Megatron, Titan, traceback, write_board
from support.simulated.simulator import EPOCH, SimulatedJob


class Follower:
    def __init__(self, path, seed=0):
        self.said, self.events, self._rng = [], [], random.Random(seed)
        self._logs = open_logs(path, said=self.said)

    def poll(self, later=0):
        self.events += self._logs.follow(time.time() + later)
        return self

    def append(self, path, data):
        """In pieces that end anywhere."""
        data = data.encode() if isinstance(data, str) else data
        while data:
            size = self._rng.choice([1, 7, 90, 1_500])
            with path.open("ab") as file:
                file.write(data[:size])
            data = data[size:]
            self.poll()

    def snapshot(self):
        return snapshot_of(self.events)


def rename(log):
    log.rename(log.with_suffix(".1"))


def copy_and_truncate(log):
    log.with_suffix(".1").write_bytes(log.read_bytes())
    log.write_bytes(b"")


def compress(log):
    log.with_suffix(".1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


@pytest.mark.parametrize("trainer", [Megatron, Titan, MaxText])
@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress])
def test_it_grows_is_rotated_and_gains_an_attempt(tmp_path, trainer, rotate):
    follower, output, log = Follower(tmp_path), trainer(), tmp_path / "log"
    output.start().train(9).say(*traceback("ValueError: harmless"))
    follower.append(log, output.train(21).save(5).train(5).take())
    with log.open("a") as file:
        file.write(output.train(3).take())
    rotate(log)
    follower.append(log, output.train(12).evaluate(4).train(5).take())
    follower.append(tmp_path / "log.err", "\n".join([*traceback("MemoryError"), ""]))
    assert follower.snapshot()["state"] == "training"
    assert follower.poll(later=70).snapshot()["last_failure"]["reason"] == "out_of_memory"
    follower.append(tmp_path / "next", output.wait(200).start(30).train(70).finish().take())
    job = follower.poll(later=70).snapshot()
    assert job == read(tmp_path)
    assert (job["state"], job["disruptions"], job["cumulative"]["steps_lost"]) == (
        "finished",
        1,
        25,
    )


def test_a_named_file_is_read_to_its_end_after_it_is_renamed(tmp_path):
    output, log = Titan(), tmp_path / "log"
    output.start().train(10).write(log)
    follower = Follower(log).poll()
    with log.open("a") as file:
        file.write(output.train(10).save(3).take())
    rename(log)
    follower.poll().append(log, output.train(10).take())
    assert follower.snapshot() == read(tmp_path)
    assert follower.snapshot()["cumulative"]["checkpoint_saves"] == 1


def test_tensorboard_files_grow_too(tmp_path):
    points = [(EPOCH + 9 + step, step, "loss", 1.0) for step in range(1, 50)]
    whole = write_board(tmp_path / "whole", EPOCH, points)
    (tmp_path / "run").mkdir()
    follower = Follower(tmp_path / "run")
    follower.append(tmp_path / "run" / "events", whole.read_bytes())
    assert (follower.snapshot(), follower.said) == (read(whole), [])


def test_a_broken_file_costs_a_warning_and_the_others_go_on(tmp_path):
    lines = "".join(json.dumps(entry) + "\n" for entry in SimulatedJob().start().train(9).entries)
    (tmp_path / "a").write_text('{"job_name": "job", "job_start_time": "soon"}\n')
    follower = Follower(tmp_path)
    follower.append(tmp_path / "b", lines)
    assert follower.snapshot() == read(tmp_path / "b")
    (warning,) = follower.said
    assert "a:1: job_start_time must be" in warning
