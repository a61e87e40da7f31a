"""Why a job stops, and the words that tell each reason: one table for trainers and for logs."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    """The strings are stored and published."""

    OUT_OF_MEMORY = "out_of_memory"
    PREEMPTED = "preempted"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"
    KILLED = "killed"
    HARDWARE = "hardware"
    COLLECTIVE_TIMEOUT = "collective_timeout"
    DATA = "data"
    CHECKPOINT = "checkpoint"
    DISK_FULL = "disk_full"
    NUMERICS = "numerics"
    HANG = "hang"
    EXCEPTION = "exception"
    UNKNOWN = "unknown"


# The job was told to stop. It may go on for a while, to save a checkpoint.
NOTICES = frozenset({Reason.PREEMPTED, Reason.TIME_LIMIT, Reason.CANCELLED})

# What a scheduler may say of the parts of one stop, from the most to the least telling. The pods
# beside one that failed are killed or deleted.
_BY_SCHEDULERS = (
    *(Reason.HARDWARE, Reason.PREEMPTED, Reason.TIME_LIMIT, Reason.OUT_OF_MEMORY),
    *(Reason.DISK_FULL, Reason.UNKNOWN, Reason.KILLED, Reason.CANCELLED),
)


def vagueness(reason: str) -> int:
    """Of a scheduler's reason. The least vague is the cause."""
    return _BY_SCHEDULERS.index(reason) if reason in _BY_SCHEDULERS else len(_BY_SCHEDULERS)


class Signature(NamedTuple):
    reason: Reason
    # All that is told of a message that fits. The message itself may hold training data.
    words: str
    pattern: re.Pattern[str]
    # It follows from another process's failure, which is the cause if it is known.
    is_consequence: bool = False


def signature(reason: Reason, words: str, *patterns: str) -> Signature:
    """Without patterns, it fits a message that has those words."""
    return Signature(reason, words, re.compile("|".join(patterns) or re.escape(words)))


def _consequence(words: str, *patterns: str, reason: Reason = Reason.EXCEPTION) -> Signature:
    return signature(reason, words, *patterns)._replace(is_consequence=True)


# How JAX's coordination service names a peer that has died, in newer versions and in older.
_LOST_PEER = re.compile(
    r"\(stopped sending heartbeats\):(?:\s|\\n)*(?:/job:\w+/replica:\d+/task:)?(\d{1,6})(?![\d:.-])"
    r"|/task:(\d{1,6}) heartbeat timeout"
)
_NOT_A_NUMBER = r"\b(?:[Nn]a[Nn]s?|[Ii]nf|[Nn]on-?finite|not finite)\b"
_TRAINING_VALUE = r"\b(?:[Ll]oss|[Gg]rad(?:ient)?s?|norm)(?:\b|_)"

# Words in an error's message. The first row that fits wins: a full disk may fail a save.
# fmt: off
_SIGNATURES = (
    signature(Reason.HARDWARE, "uncorrectable ECC error"),
    signature(Reason.HARDWARE, "uncorrectable NVLink error"),
    signature(Reason.HARDWARE, "GPU has fallen off the bus"),
    signature(Reason.HARDWARE, "Xid", r"\bXid\b"),
    signature(Reason.HARDWARE, "CANCELLED DUE TO NODE FAILURE",
        r"CANCELLED AT \S+ DUE TO NODE FAILURE"),
    signature(Reason.DISK_FULL, "No space left on device"),
    signature(Reason.DISK_FULL, "Disk quota exceeded"),
    # A service's quota has this status too.
    signature(Reason.OUT_OF_MEMORY, "RESOURCE_EXHAUSTED",
        r"(?:Xla|Jax)RuntimeError: RESOURCE_EXHAUSTED",
        r"RESOURCE_EXHAUSTED.*(?:[Aa]llocat|[Mm]emory|\b(?:hbm|HBM)\b)"),
    signature(Reason.OUT_OF_MEMORY, "CUDA out of memory"),
    signature(Reason.OUT_OF_MEMORY, "out of memory", r"\b[Oo]ut of memory\b"),
    signature(Reason.OUT_OF_MEMORY, "MemoryError", r"MemoryError\b"),
    signature(Reason.OUT_OF_MEMORY, "cannot allocate memory",
        r"\b[Cc]an(?:'t|not) allocate memory", r"\bstd::bad_alloc", r"_STATUS_ALLOC_FAILED"),
    signature(Reason.OUT_OF_MEMORY, "oom_kill", r"\boom[-_]kill"),
    signature(Reason.TIME_LIMIT, "CANCELLED DUE TO TIME LIMIT",
        r"CANCELLED AT \S+ DUE TO TIME LIMIT"),
    signature(Reason.PREEMPTED, "CANCELLED DUE TO PREEMPTION",
        r"CANCELLED AT \S+ DUE TO PREEMPTION"),
    signature(Reason.PREEMPTED, "CANCELLED DUE TO JOB REQUEUE",
        r"CANCELLED AT \S+ DUE TO JOB REQUEUE"),
    # Newer versions name the signal that `scancel` sends.
    signature(Reason.CANCELLED, "CANCELLED", r"CANCELLED AT \S+ (?:\*\*\*|DUE (?:to|TO) SIGNAL)"),
    signature(Reason.CANCELLED, "KeyboardInterrupt", r"\bKeyboardInterrupt\b"),
    signature(Reason.NUMERICS, "a loss or gradient is not finite", r"returned nan values",
        f"{_NOT_A_NUMBER}.{{0,60}}{_TRAINING_VALUE}",
        f"{_TRAINING_VALUE}.{{0,60}}{_NOT_A_NUMBER}"),
    signature(Reason.NUMERICS, "the loss scale is at its minimum",
        r"loss scale already at minimum", r"Minimum loss scale reached"),
    signature(Reason.NUMERICS, "FloatingPointError", r"\bFloatingPointError\b"),
    signature(Reason.COLLECTIVE_TIMEOUT, "Watchdog caught collective operation timeout"),
    signature(Reason.COLLECTIVE_TIMEOUT, "Barrier timed out"),
    signature(Reason.COLLECTIVE_TIMEOUT, "timed out waiting for another rank",
        r"Timed out waiting \d+ms for (?:send|recv) operation",
        r"[Tt]imed out after \d+ seconds waiting for clients"),
    signature(Reason.COLLECTIVE_TIMEOUT, "the ranks did not all meet at the rendezvous",
        r"\bRendezvous(?:Timeout|Connection)Error\b", r"client socket has timed out after",
        r"DistStoreError: wait timeout after"),
    _consequence("a peer stopped sending heartbeats", r"stopped sending heartbeats",
        r"/task:\d+ heartbeat timeout", reason=Reason.COLLECTIVE_TIMEOUT),
    signature(Reason.CHECKPOINT, "PytorchStreamReader failed"),
    signature(Reason.CHECKPOINT, "PytorchStreamWriter failed"),
    signature(Reason.CHECKPOINT, "CheckpointException", r"\bCheckpointException\b"),
    signature(Reason.CHECKPOINT, "SafetensorError", r"\bSafetensorError\b"),
    signature(Reason.CHECKPOINT, "Error(s) in loading state_dict"),
    signature(Reason.DATA, "StopIteration", r"\bStopIteration\b"),
    # By "Killed", the launcher knows to ask whether the kernel did it.
    signature(Reason.DATA, "DataLoader worker is killed by signal: Killed",
        r"DataLoader worker \(pid \d+\) is killed by signal: Killed"),
    signature(Reason.DATA, "DataLoader worker"),
    signature(Reason.DATA, "DataLoader timed out"),
    signature(Reason.DATA, "next(self.data_iterator)"),
    _consequence("connection closed by peer", r"gloo.*Connection (?:closed|reset) by peer"),
    _consequence("remote process exited"),
    _consequence("ncclRemoteError", r"\bncclRemoteError\b"),
    _consequence("another task died", r"JAX distributed service detected fatal errors"),
    _consequence("ChildFailedError", r"\bChildFailedError\b"),
    _consequence("CalledProcessError", r"\bCalledProcessError\b"),
    _consequence("ProcessRaisedException", r"\bProcessRaisedException\b"),
    _consequence("ProcessExitedException", r"\bProcessExitedException\b"),
)

# These decide no reason, but tell apart errors of a type as broad as RuntimeError or OSError.
_SYMPTOMS = (
    "an illegal memory access", "device-side assert triggered", "CUDA error", "NCCL error",
    "cuDNN error", "DEADLINE_EXCEEDED", "UNAVAILABLE", "Input/output error", "Stale file handle",
    "Too many open files", "Read-only file system",
)

# For an error whose message says nothing: lines of its traceback.
_FRAMES = (
    (Reason.DATA, re.compile(
        r"/torch/utils/data/|-packages/(?:grain|datasets|webdataset|torchdata)/")),
    (Reason.CHECKPOINT, re.compile(
        r"/orbax/checkpoint/|/torch/distributed/checkpoint/"
        r"|, in _?(?:save|load|load_from|restore)_checkpoint$")),
    # MaxText exits from here when the loss is NaN or infinite.
    (Reason.NUMERICS, re.compile(r", in _maybe_abort_after_write_metrics$")),
)
# fmt: on


def signature_in(lines: Sequence[str]) -> tuple[Signature, str] | None:
    """The row that fits one error's message, and the line that it fits."""
    fits = ((row, line) for row in _SIGNATURES for line in lines if row.pattern.search(line))
    return next(fits, None)


def lost_peer_in(text: str) -> int | None:
    """The first rank that the text says has stopped sending heartbeats."""
    found = _LOST_PEER.search(text)
    return int(found[1] or found[2]) if found else None


def symptom_in(lines: Sequence[str]) -> str:
    """For a message that has no signature: our words for what it says, or none."""
    return next((words for words in _SYMPTOMS for line in lines if words in line), "")


def reason_in_traceback(frames: Sequence[str]) -> Reason:
    """Each is a line `File "...", line 1, in name`. The outermost that fits says what was done."""
    fits = (reason for line in frames for reason, pattern in _FRAMES if pattern.search(line))
    return next(fits, Reason.EXCEPTION)
