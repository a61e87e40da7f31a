"""The rank behind a failure, in what launchers and frameworks print."""

import pytest

from support.read_logs import read
from support.simulated.outputs import Titan, traceback

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.00 GiB."
CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer"
SIGTERM = "[rank: 0] Received SIGTERM: 15"
LOST = (
    "client.h:80] Terminating process because the JAX distributed service detected fatal errors. "
    "absl::Status: UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):"
)
KILLING = "[INFO] [launch.py:315:sigkill_handler] Killing subprocess 4001"
ABORTED = "srun: error: node-0: task 0: Aborted"


def root_cause(rank, status, error=None, prefix=""):
    told = traceback(error, "") if error else ["To enable traceback see: https://pytorch.org"]
    lines = [
        *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", ""),
        "=" * 60,
        "Root Cause (first observed failure):",
        "[0]:",
        f"  host      : node-{rank // 8}",
        f"  rank      : {rank} (local_rank: {rank % 8})",
        f"  exitcode  : {status} (pid: 4004)",
        f"  traceback : {told[0]}",
        *(f"  {line}" for line in told[1:]),
        "=" * 60,
    ]
    return [prefix + line for line in lines]


def spawn_raised(error):
    return [
        "spawn.py:169] Terminating process 4001 via signal SIGTERM",
        SIGTERM,
        *traceback("torch.multiprocessing.spawn.ProcessRaisedException: ", ""),
        "",
        "-- Process 2 terminated with the following error:",
        *traceback(error, ""),
    ]


CASES = {
    "only under root cause": (root_cause(11, 1, OOM), ("out_of_memory", 11, 3, "node-1")),
    "under srun": (root_cause(11, 1, OOM, " 1: "), ("out_of_memory", 11, 3, "node-1")),
    "after another host's summary": (
        root_cause(0, 1, CLOSED, "0: ") + root_cause(11, 1, "KeyError: 1", "1: "),
        ("exception", 11, 3, "node-1"),
    ),
    "killed": (
        ["api.py:874] failed (exitcode: -9) local_rank: 3 (pid: 4004)", *root_cause(11, -9)],
        ("killed", 11, 3, "node-1"),
    ),
    "a bare status": (root_cause(11, 3), ("unknown", 11, 3, "node-1")),
    "its own traceback": (
        [*traceback(CLOSED, "[rank0]: "), *traceback(OOM, "[rank11]: "), *root_cause(11, 1)],
        ("out_of_memory", 11, 3, "node-1"),
    ),
    "the summary is of another rank": (
        [*traceback(OOM, "[rank11]: "), *root_cause(0, 1)],
        ("out_of_memory", 11, None, ""),
    ),
    "torchrun's prefix is no rank": (traceback(OOM, "[rank3]:"), ("out_of_memory", None, None, "")),
    "only waited": (traceback(CLOSED, "[rank3]: "), ("exception", None, None, "")),
    "the first to exit had only lost its peer": (
        [*traceback(CLOSED, "[rank11]: "), *root_cause(11, 1)],
        ("exception", None, None, ""),
    ),
    "spawn": (spawn_raised(OOM), ("out_of_memory", 2, 2, "")),
    "deepspeed": (
        [KILLING, SIGTERM, "[ERROR] ['python', 'train.py'] exits with return code = -9"],
        ("killed", None, None, ""),
    ),
    "deepspeed is stopped": (
        [KILLING, SIGTERM, "[INFO] Main process received SIGTERM, exiting"],
        ("preempted", None, None, ""),
    ),
    "a lost peer": (
        [LOST, "2", "The tasks have crashed.", ABORTED],
        ("collective_timeout", 2, None, ""),
    ),
    "a lost peer in older versions": (
        [f"3: {LOST}", "3: /job:jax_worker/replica:0/task:17"],
        ("collective_timeout", 17, None, ""),
    ),
    "a lost peer in the oldest": (
        ["UNAVAILABLE: Task /job:jax_worker/replica:0/task:5 heartbeat timeout. This indicates"],
        ("collective_timeout", 5, None, ""),
    ),
    "a lost peer says why": ([LOST, "2", *traceback(OOM, "")], ("out_of_memory", None, None, "")),
    "the loss scale": (
        traceback("Exception: Current loss scale already at minimum - cannot decrease", ""),
        ("numerics", None, None, ""),
    ),
    "maxtext": (["Aborting training due to Inf loss."], ("numerics", None, None, "")),
}


@pytest.mark.parametrize("name", CASES)
def test_the_reason_and_the_rank(tmp_path, name):
    lines, expected = CASES[name]
    failure = read(Titan().start().train(20).say(*lines).write(tmp_path / "log"))["last_failure"]
    assert tuple(failure[key] for key in ("reason", "rank", "local_rank", "host")) == expected
