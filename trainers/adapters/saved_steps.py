"""How many steps a PyTorch checkpoint holds: by a note from when it was saved, or by its contents.

A note names the job and the file's contents, so it holds after a rename or a copy, and never for
another job's file. It is kept twice: in an extended attribute of the file, which outlives a
container, and in the user's home, for file systems without them.

A `global_step` or the like is one too low if the script saves its last step's index.
"""

import contextlib
import hashlib
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from goodstream.protos.limits import MAX_STEP
from goodstream.trainers.config import get_goodput_job_name
from goodstream.trainers.identity.notes import Notes

_ATTRIBUTE = "user.goodstream.steps"
# torch's files end in a list of their records, each with its checksum.
_END_BYTES = 2**16
# Of a fingerprint. A job so has at most 4,096 notes in the home, and a new one may replace an old.
_NAME_CHARS = 3
# A file system that hangs holds the loop up for this long.
_PATIENCE_SECONDS = 2.0
_MOST_DEPTH, _MOST_ITEMS = 3, 40
_GLOBAL_KEYS = ("global_step", "global_steps", "completed_steps", "num_updates")
# Beside an epoch, these may count from its start.
_STEP_KEYS = ("step", "iter_num", "iteration", "iter")
_CHECKPOINT_KEYS = {
    "model",
    "optimizer",
    "param_groups",
    "epoch",
    "bias",
    *_GLOBAL_KEYS,
    *_STEP_KEYS,
}


def is_checkpoint(value: object) -> bool:
    """Scripts also save and load data, features and predictions."""
    if isinstance(value, sys.modules["torch"].nn.Module):
        return True
    return any(
        hasattr(mapping, "_metadata")  # As a module's `state_dict` has.
        or any(
            key in _CHECKPOINT_KEYS or key.endswith((".weight", "state_dict"))
            for key in islice(mapping, _MOST_ITEMS)
            if isinstance(key, str)
        )
        for mapping in _mappings(value)
    )


def note(file: object, steps: int) -> None:
    """`file` is a path or a file object that has just been written. Never raises."""

    def write() -> None:
        fingerprint = _fingerprint(file)
        text = f"{fingerprint} {steps}"
        if path := _path(file):
            with contextlib.suppress(OSError, AttributeError):  # Only Linux has the function.
                os.setxattr(path, _ATTRIBUTE, text.encode())
        _notes().write(fingerprint[:_NAME_CHARS], text)

    _patiently(write)


def find(file: object) -> int | None:
    """The steps that this job had done when it saved that file, or None if there is no note."""
    found: list[int] = []

    def read() -> None:
        fingerprint = _fingerprint(file)
        texts = [_notes().read(fingerprint[:_NAME_CHARS])]
        with contextlib.suppress(OSError, AttributeError):
            texts.insert(0, os.getxattr(_path(file), _ATTRIBUTE).decode())
        pairs = (text.partition(" ") for text in texts)
        found.extend(int(steps) for of, _, steps in pairs if of == fingerprint)

    _patiently(read)
    return _count(found[0]) if found else None


def in_optimizer(state_dict: Mapping[str, Any]) -> int | None:
    """Adam and most others count their updates, and SGD does not. A parameter may miss some."""
    holders = [*state_dict.get("state", {}).values(), *state_dict.get("param_groups", [])]
    counts = (_count(each.get("step")) for each in holders if isinstance(each, Mapping))
    return max(filter(None, counts), default=None)


def in_contents(checkpoint: object) -> int | None:
    """By the script's own counter, or by a scheduler that has clearly counted steps."""
    mappings = [each for each in _mappings(checkpoint) if "param_groups" not in each]

    def first(*keys: str) -> int | None:
        counts = (_count(each.get(key)) for key in keys for each in mappings)
        return next((count for count in counts if count is not None), None)

    own, scheduled, epoch = first(*_GLOBAL_KEYS, *_STEP_KEYS), first("last_epoch"), first("epoch")
    if scheduled is not None:
        # The script's may be the number of its last step, and a scheduler's is never that.
        agrees = own is not None and scheduled in (own, own + 1)
        if agrees or (epoch is not None and scheduled > epoch + 1):
            return scheduled
    return first(*_GLOBAL_KEYS) if epoch else own


def has_scaler(checkpoint: object) -> bool:
    return any("_growth_tracker" in each for each in _mappings(checkpoint))


def _mappings(value: object, depth: int = 1) -> Iterator[Mapping[Any, Any]]:
    """Those near the top, without the states of an optimizer's parameters."""
    parts: Any = value if isinstance(value, list | tuple) else ()
    if isinstance(value, Mapping):
        yield value
        parts = () if "param_groups" in value else value.values()
    if depth < _MOST_DEPTH:
        for part in islice(parts, _MOST_ITEMS):
            yield from _mappings(part, depth + 1)


def _count(value: Any) -> int | None:
    if isinstance(value, sys.modules["torch"].Tensor) and value.numel() == 1:
        value = value.item()
    is_count = type(value) in (int, float) and 0 <= value <= MAX_STEP and value == int(value)
    return int(value) if is_count else None


@cache
def _job_name() -> str:
    return get_goodput_job_name(None)


def _notes() -> Notes:
    return Notes("checkpoints", _job_name())


def _path(file: object) -> str:
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
    return os.fspath(path) if isinstance(path, str | os.PathLike) else ""


def _fingerprint(file: object) -> str:
    if isinstance(file, io.BytesIO):
        with file.getbuffer() as view:
            ends = len(view), bytes(view[:_END_BYTES]), bytes(view[-_END_BYTES:])
    elif Path(_path(file)).is_file():
        with Path(_path(file)).open("rb") as opened:
            ends = _ends(opened)
    else:
        raise OSError("it cannot be read again")
    size, head, tail = ends
    return hashlib.sha256(f"{_job_name()!a} {size}".encode() + head + tail).hexdigest()[:32]


def _ends(file: BinaryIO) -> tuple[int, bytes, bytes]:
    head, size = file.read(_END_BYTES), file.seek(0, os.SEEK_END)
    file.seek(max(size - _END_BYTES, 0))
    return size, head, file.read(_END_BYTES)


def _patiently(action: Callable[[], None]) -> None:
    """It must be done before the script renames the file, or is killed."""

    def run() -> None:
        with contextlib.suppress(Exception):
            action()

    thread = threading.Thread(target=run, name="goodstream-note", daemon=True)
    with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
        thread.start()
        thread.join(_PATIENCE_SECONDS)
