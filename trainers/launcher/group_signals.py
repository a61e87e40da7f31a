"""Tells whether a signal came to the launcher alone.

A terminal, Slurm and `torchrun` signal all of a job's processes at once. To pass on a second copy
would cut a graceful shutdown short, or requeue the job twice. Nothing in a signal says who else
got it, but an idle process beside the command gets it too.
"""

import re
import signal
import subprocess
import time
from pathlib import Path

# Slurm signals a job's processes one by one.
_WAIT_SECONDS = 0.05
_POLL_SECONDS = 0.005
_PENDING = re.compile(r"^ShdPnd:\s*(\w+)", re.MULTILINE)


class GroupSignals:
    """The idle process inherits the launcher's block on all signals, so its signals stay pending.

    An image without `cat` or /proc has every signal passed on.
    """

    def __init__(self) -> None:
        self._process = _idle_process()
        # What the process before this one got, and has not been asked about.
        self._earlier: set[int] = set()

    def came_to_all(self, number: int) -> bool:
        deadline = time.monotonic() + _WAIT_SECONDS
        while number not in self._earlier:
            if number in _pending_for(self._process):
                # Only a new process can show that signal again.
                old, self._process = self._process, _idle_process()
                self._earlier |= _pending_for(old) & {number, *signal.sigpending()}
                _end(old)
            elif time.monotonic() >= deadline:
                return False
            else:
                time.sleep(_POLL_SECONDS)
        self._earlier = (self._earlier - {number}) & signal.sigpending()
        return True

    def close(self) -> None:
        _end(self._process)


def _idle_process() -> subprocess.Popen[bytes] | None:
    """It ends when the launcher does."""
    try:
        return subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None


def _pending_for(process: subprocess.Popen[bytes] | None) -> set[int]:
    try:
        found = process and _PENDING.search(Path(f"/proc/{process.pid}/status").read_text())
    except OSError:
        return set()
    bits = int(found[1], 16) if found else 0
    return {number for number in signal.valid_signals() if bits >> (number - 1) & 1}


def _end(process: subprocess.Popen[bytes] | None) -> None:
    if process is not None:
        process.kill()
        process.communicate()
