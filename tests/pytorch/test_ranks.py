"""Real torchrun jobs of four gloo ranks, with no edits: which rank is named, and at what cost."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from support.launched import run, snapshots, started, under_exec

SCRIPT = Path(__file__).with_name("ranks_job.py")
FOUR_RANKS = [
    *("--nproc-per-node=4", "--local-addr=127.0.0.1"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
]
# Imports are most of a small job's time. This has them once, and torchrun forks each job's ranks.
MANY_JOBS = """
import json, os, sys
imports, jobs = json.loads(sys.argv[1])
exec(imports)
import torch._dynamo, torch.distributed.run
for name, arguments in jobs.items():
    os.environ["M_RUN_NAME"] = name
    torch.distributed.run.main(["--start-method=fork", "--run-path", *arguments])
"""
SLOW_COMPUTE = "--steps=24 --slow-rank=2 --compute-delay=0.1"
SHARED = {
    "compiled": f"compiled {SLOW_COMPUTE}",
    "fsdp2": f"fsdp2 {SLOW_COMPUTE}",
    "functional": f"functional {SLOW_COMPUTE}",
    "fsdp": f"fsdp {SLOW_COMPUTE}",
    "by-hand": f"by_hand {SLOW_COMPUTE}",
    "lightning": f"lightning {SLOW_COMPUTE}",
    "hugging-face": "hugging_face --steps=24 --slow-rank=0 --data-delay=0.1",
    "moving": "ddp --steps=60 --compute-delay=0.03",
    "saving": "ddp --steps=45 --rank-zero-saves",
}

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def results(output):
    """What the script's first rank says of each job."""
    assert "goodstream:" not in output
    return list(map(json.loads, re.findall(r"^RESULT (.*)", output, re.MULTILINE)))


def run_many(before, folder, jobs, imports=""):
    arguments = {name: [*FOUR_RANKS, str(SCRIPT), *each.split()] for name, each in jobs.items()}
    command = sys.executable, "-c", MANY_JOBS, json.dumps([imports, arguments])
    return results(run(*before, *command, cwd=folder, env={"OMP_NUM_THREADS": "1"}))


def run_one(folder, *flags):
    path = folder / "events.jsonl"
    torchrun = sys.executable, "-m", "torch.distributed.run", *FOUR_RANKS
    (result,) = results(run(*under_exec(path), *torchrun, SCRIPT, "ddp", *flags, cwd=folder))
    (job,) = snapshots(path)
    return job, result["seconds"]


def named(job):
    assert job["imbalance_seconds"] is not None, "the ranks were not measured"
    return [(each["rank"], each["phase"]) for each in job["stragglers"]]


@pytest.fixture(scope="module")
def healthy_seconds(tmp_path_factory):
    job, seconds = run_one(tmp_path_factory.mktemp("healthy"))
    assert named(job) == []
    return seconds


@pytest.mark.clock
@pytest.mark.parametrize(("rank", "phase"), [(3, "compute"), (1, "data")])
def test_a_slow_rank_is_named_with_its_phase_and_its_cost(tmp_path, healthy_seconds, rank, phase):
    job, seconds = run_one(tmp_path, f"--slow-rank={rank}", f"--{phase}-delay=0.15")
    assert named(job) == [(rank, phase)]
    lost_seconds = job["stragglers"][0]["lost_seconds"]
    print(f"{lost_seconds} s lost, and {seconds - healthy_seconds:.3f} s by the script's clock")
    assert lost_seconds == pytest.approx(seconds - healthy_seconds, rel=0.2)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The snapshots by name, and the results of the jobs that print one, in order."""
    folder = tmp_path_factory.mktemp("shared")
    imports = "import lightning; from transformers import Trainer"
    said = run_many(under_exec(folder / "events.jsonl"), folder, SHARED, imports)
    return {job["job"]: job for job in snapshots(folder / "events.jsonl")}, said


@pytest.mark.parametrize(
    "name", ["fsdp", "fsdp2", "by-hand", "functional", "compiled", "lightning"]
)
def test_the_slow_rank_is_named_wherever_the_others_wait(shared, name):
    assert named(shared[0][name]) == [(2, "compute")]


def test_a_collective_inside_hugging_faces_load_is_no_wait_for_data(shared):
    assert named(shared[0]["hugging-face"]) == [(0, "data")]


def test_uneven_work_that_moves_names_nobody(shared):
    job = shared[0]["moving"]
    assert named(job) == []
    # In each step, the mean rank waits for three quarters of the delay.
    assert job["imbalance_seconds"] > 0.5 * 60 * 0.06 * 3 / 4


def test_a_first_rank_that_alone_saves_is_not_named(shared):
    job = shared[0]["saving"]
    assert (named(job), job["cumulative"]["checkpoint_saves"]) == ([], 15)


def test_the_loss_and_what_is_compiled_are_the_same_without_the_launcher(shared, tmp_path):
    names = list(SHARED)[:3]
    no_delays = " --compute-delay=0 --device-seconds=0"
    plain = run_many([], tmp_path, {name: SHARED[name] + no_delays for name in names})
    for name, without, measured in zip(names, plain, shared[1], strict=False):
        assert without | {"seconds": 0} == measured | {"seconds": 0}, name
    assert plain[0]["compiled_frames"] > 0


WITH_CUDA = """
import types, torch, torch.distributed as dist
from goodstream.trainers.ranks import torch_waits

waits = []
timer = types.SimpleNamespace(wait_began=lambda stream: waits.append(stream))
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.cuda.is_initialized = lambda: True
torch_waits.tell(timer)
x, y = torch.ones(2), torch.ones(2)
calls = {
    (x,): [dist.all_reduce],
    (x, 0): [dist.broadcast, dist.reduce],
    (x, y): [dist.all_gather_single, dist.reduce_scatter_single, dist.all_to_all_single],
    (): [dist.barrier],
}
for arguments, collectives in calls.items():
    for collective in collectives:
        waits.clear()
        collective(*arguments, async_op=True).wait()
        assert waits == [None, None], collective
waits.clear()
torch.cuda.Stream.wait_event("a stream", types.SimpleNamespace(wait=id))
assert waits == ["a stream"]
"""


def test_with_cuda_a_collectives_call_and_a_streams_wait_are_seen_too():
    """NCCL's collectives may leave no `Work`."""
    run(sys.executable, "-c", WITH_CUDA)


def test_a_healthy_job_on_a_busy_machine_names_nobody_in_twenty_runs(tmp_path, path):
    jobs = {f"run-{each}": "ddp --steps=30 --products=5 --device-seconds=0" for each in range(20)}
    with started(sys.executable, "-c", "while True: pass"):
        run_many(under_exec(path), tmp_path, jobs)
    assert {job["job"]: named(job) for job in snapshots(path)} == {name: [] for name in jobs}
