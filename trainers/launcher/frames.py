"""Gets the frames of a trainer that can run no Python, as native code holds the interpreter lock.

The trainer has `faulthandler` answer a signal by writing all its threads' frames to a file. The
signal goes to one of our own threads, since it could cut short a system call of the trainer's.
It works on Linux only.
"""

import contextlib
import ctypes
import faulthandler
import os
import re
import signal
import sys
import time
from functools import cache
from pathlib import Path

from goodstream.trainers.failures import Frame
from goodstream.trainers.signals import is_fatal

_SIGNAL = getattr(signal, "SIGRTMAX", 0) - 7
_ANSWER_SECONDS = 0.25
_OFFER = re.compile(r"^offer (\d+) (\d+) (\d+)$", re.MULTILINE)
_FRAME = re.compile(r'^ *File "(.{0,2000})", line (\d{1,9}) in (.*)', re.MULTILINE)


@cache
def offer(launcher_address: str, pid: int, own_thread_id: int, training_thread: int) -> None:
    """In the trainer, on the thread that is to take the signal."""
    with contextlib.suppress(OSError):
        if (descriptor := _dump_file(launcher_address, pid)) is not None:
            line = f"offer {own_thread_id} {training_thread} {descriptor}\n"
            os.write(descriptor, line.encode())


def ask(launcher_address: str, pid: int) -> list[Frame]:
    """In the launcher. The training thread's frames, innermost first, or none."""
    path = _path(launcher_address, pid)
    try:
        before = path.read_text(errors="replace")
        thread_id, training_thread, descriptor = map(int, _OFFER.findall(before)[-1])
        # The signal would kill any other process that has come by that number.
        if not path.samefile(f"/proc/{pid}/fd/{descriptor}"):
            return []
        ctypes.CDLL(None).tgkill(pid, thread_id, _SIGNAL)
        time.sleep(_ANSWER_SECONDS)
        dump = path.read_text(errors="replace").removeprefix(before)
    except (AttributeError, IndexError, OSError):
        return []
    return frames_in(dump, training_thread)


def frames_in(dump: str, thread: int) -> list[Frame]:
    _, _, rest = dump.partition(f"{thread:#018x}")
    own_part, _, _ = rest.partition("\n\n")
    return [(file, int(line), function) for file, line, function in _FRAME.findall(own_part)]


@cache
def _dump_file(launcher_address: str, pid: int) -> int | None:
    """None if the signal is not free."""
    if sys.platform != "linux" or not is_fatal(_SIGNAL):
        return None
    descriptor = os.open(_path(launcher_address, pid), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(_SIGNAL, descriptor, all_threads=True)
    return descriptor


def _path(launcher_address: str, pid: int) -> Path:
    return Path(launcher_address).with_name(f"frames-{pid}")
