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


class Signature(NamedTuple):
    reason: Reason
    pattern: re.Pattern[str]
    # It follows from another process's failure, which is the cause if it is known.
    is_consequence: bool = False


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_NOT_A_NUMBER = r"\b(?:[Nn]a[Nn]s?|[Ii]nf|[Nn]on-?finite|not finite)\b"
_TRAINING_VALUE = r"\b(?:[Ll]oss|[Gg]rad(?:ient)?s?|norm)(?:\b|_)"

# Words in an error's message. The first row that fits wins: a full disk may fail a save.
# fmt: off
_SIGNATURES = (
    Signature(Reason.HARDWARE, _any_of(
        r"uncorrectable (?:ECC|NVLink) error", r"\bXid\b", r"GPU has fallen off the bus",
        r"CANCELLED AT \S+ DUE TO NODE FAILURE")),
    Signature(Reason.DISK_FULL, _any_of(
        r"No space left on device", r"Disk quota exceeded")),
    Signature(Reason.OUT_OF_MEMORY, _any_of(
        r"MemoryError\b", r"\b[Oo]ut of memory\b", r"\b[Cc]an(?:'t|not) allocate memory",
        r"\boom[-_]kill", r"\bstd::bad_alloc", r"_STATUS_ALLOC_FAILED",
        # A service's quota has this status too.
        r"(?:Xla|Jax)RuntimeError: RESOURCE_EXHAUSTED",
        r"RESOURCE_EXHAUSTED.*(?:[Aa]llocat|[Mm]emory|\b(?:hbm|HBM)\b)")),
    Signature(Reason.TIME_LIMIT, _any_of(
        r"CANCELLED AT \S+ DUE TO TIME LIMIT")),
    Signature(Reason.PREEMPTED, _any_of(
        r"CANCELLED AT \S+ DUE TO PREEMPTION")),
    Signature(Reason.CANCELLED, _any_of(
        r"CANCELLED AT \S+ \*\*\*", r"\bKeyboardInterrupt\b")),
    Signature(Reason.NUMERICS, _any_of(
        r"\bFloatingPointError\b", r"returned nan values",
        f"{_NOT_A_NUMBER}.{{0,60}}{_TRAINING_VALUE}",
        f"{_TRAINING_VALUE}.{{0,60}}{_NOT_A_NUMBER}")),
    Signature(Reason.COLLECTIVE_TIMEOUT, _any_of(
        r"Watchdog caught collective operation timeout", r"Barrier timed out",
        r"Timed out waiting \d+ms for (?:send|recv) operation",
        r"[Tt]imed out after \d+ seconds waiting for clients")),
    Signature(Reason.CHECKPOINT, _any_of(
        r"PytorchStream(?:Reader|Writer) failed", r"\bCheckpointException\b",
        r"\bSafetensorError\b", r"Error\(s\) in loading state_dict")),
    Signature(Reason.DATA, _any_of(
        r"\bStopIteration\b", r"DataLoader worker", r"DataLoader timed out",
        r"next\(self\.data_iterator\)")),
    Signature(Reason.EXCEPTION, _any_of(
        r"gloo.*Connection (?:closed|reset) by peer", r"remote process exited",
        r"\bncclRemoteError\b", r"\bChildFailedError\b", r"\bCalledProcessError\b",
        r"\bProcess(?:Raised|Exited)Exception\b"), is_consequence=True),
)

# For an error whose message says nothing: lines of its traceback.
_FRAMES = (
    Signature(Reason.DATA, _any_of(
        r"/torch/utils/data/", r"-packages/(?:grain|datasets|webdataset|torchdata)/")),
    Signature(Reason.CHECKPOINT, _any_of(
        r"/orbax/checkpoint/", r"/torch/distributed/checkpoint/",
        r", in _?(?:save|load|load_from|restore)_checkpoint$")),
)
# fmt: on


def signature_in(lines: Sequence[str]) -> tuple[Signature, str] | None:
    """The row that fits one error's message, and the line that it fits."""
    fits = ((row, line) for row in _SIGNATURES for line in lines if row.pattern.search(line))
    return next(fits, None)


def reason_in_traceback(frames: Sequence[str]) -> Reason:
    """Each is a line `File "...", line 1, in name`. The outermost that fits says what was done."""
    fits = (row.reason for line in frames for row in _FRAMES if row.pattern.search(line))
    return next(fits, Reason.EXCEPTION)
