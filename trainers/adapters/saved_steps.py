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
from dataclasses import dataclass, field
from enum import IntEnum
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
# A scaler skips a few updates at first, and then at most about one in this many.
_FIRST_SKIPS, _SKIPS_APART = 20, 100


class Use(IntEnum):
    """What was taken from a file. A script may also read its best model, which may be newer."""

    NOTHING = 0
    WEIGHTS = 1
    OPTIMIZER = 2


@dataclass
class Loaded:
    """What has been loaded since the last step, and so where the next one stands."""

    # When the last file had been read, or zero if none has.
    micros: int = 0
    has_optimizer_state: bool = False
    has_scaler: bool = False
    # Of the files with a note, the highest use and then the most steps.
    note: tuple[Use, int] | None = None
    by_optimizer: int | None = None
    by_contents: int | None = None
    # The noted steps, by the id of each state in those files. The states must not be kept alive.
    _noted: dict[int, int] = field(default_factory=dict)

    @property
    def is_resume(self) -> bool:
        """Without a note, weights alone are a pretrained model, whatever else their file holds."""
        return self.note is not None or (self.micros > 0 and self.has_optimizer_state)

    @property
    def steps(self) -> int | None:
        if self.note or not self.is_resume:
            return self._by_note
        updates, own = self.by_optimizer, self.by_contents
        if updates is None or own is None:
            return own if updates is None else updates
        may_have_skipped = self.has_scaler and own <= updates + _FIRST_SKIPS + own // _SKIPS_APART
        return max(own, updates) if may_have_skipped else updates

    def add_file(self, micros: int, noted_steps: int | None, contents: object) -> None:
        self.micros = micros
        if noted_steps is not None:
            self._add_note(Use.NOTHING, noted_steps)
            self._noted |= dict.fromkeys(map(id, _mappings(contents)), noted_steps)
        elif not (self.has_optimizer_state and self.by_contents):
            self.by_contents = in_contents(contents) or self.by_contents

    def add_weights(self, state_dict: object) -> None:
        self._add_note(Use.WEIGHTS, self._noted.get(id(state_dict)))

    def add_optimizer_state(self, state_dict: Mapping[str, Any], is_from_file: bool) -> None:
        self.has_optimizer_state = True
        self._add_note(Use.OPTIMIZER, self._noted.get(id(state_dict), self._by_note))
        if self.note is None and is_from_file:
            counts = _in_optimizer(state_dict), self.by_optimizer
            self.by_optimizer = max(filter(None, counts), default=None)

    @property
    def _by_note(self) -> int | None:
        return self.note[1] if self.note else None

    def _add_note(self, use: Use, steps: int | None) -> None:
        if steps is not None:
            self.note = max((use, steps), self.note or (use, steps))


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


def _in_optimizer(state_dict: Mapping[str, Any]) -> int | None:
    """Adam and most others count their updates, and SGD does not. A parameter may miss some."""
    holders = [*state_dict.get("state", {}).values(), *state_dict.get("param_groups", [])]
    counts = (_count(each.get("step")) for each in holders if isinstance(each, Mapping))
    return max(filter(None, counts), default=None)


def in_optimizers(checkpoint: object) -> int | None:
    states = (each for each in _mappings(checkpoint) if "param_groups" in each)
    return max(filter(None, map(_in_optimizer, states)), default=None)


def has_updated(state_dict: Mapping[str, Any]) -> bool:
    """A new optimizer has no state, or one that has counted nothing."""
    states = islice(state_dict.get("state", {}).values(), 1)
    return any(isinstance(each, Mapping) and _count(each.get("step")) != 0 for each in states)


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
