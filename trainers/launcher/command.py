"""Runs the trainer's command as if there were no launcher between it and its caller."""

import contextlib
import os
import queue
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from goodstream.trainers.failures import SIGNALLED

_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
)
# Python runs a handler late if another thread took the signal.
_POLL_SECONDS = 0.25
_WITNESS_SECONDS = 0.05


class Command:
    """A child that inherits the standard streams, open files and the process group.

    So it outlives the launcher, and dies with its group. Make it on the main thread.

    Raises:
        OSError: the command cannot be run.
    """

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        # What the caller ignores, as `nohup` does, stays ignored in the child.
        heard = [each for each in _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN]
        for each in *heard, signal.SIGCHLD:
            signal.signal(each, lambda number, _: self._signals.put(number))
        # `srun` and `mpirun` hand each task a descriptor of their own.
        self._child = subprocess.Popen(words, env=environment, close_fds=False)
        self._witness = _new_witness()

    def wait(self, on_signal: Callable[[int], None]) -> int:
        """Passes on signals until the command ends. Returns its status, or minus its signal."""
        while (status := self._child.poll()) is None or not self._signals.empty():
            with contextlib.suppress(queue.Empty):
                number = self._signals.get(timeout=_POLL_SECONDS)
                if number != signal.SIGCHLD:
                    on_signal(number)
                    if not self._has_had(number):
                        self._child.send_signal(number)
        if self._witness is not None:
            self._witness.communicate()
        return status

    def _has_had(self, number: int) -> bool:
        """A terminal, Slurm and `torchrun` signal all of a job's processes at once.

        A second copy would cut a graceful shutdown short, or requeue the job twice. Nothing in a
        signal says who else got it, but an idle process of the same group dies of it too.
        """
        witness = self._witness
        if witness is None:
            return False
        try:
            witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            return False
        witness.communicate()
        self._witness = _new_witness()
        with contextlib.suppress(ProcessLookupError):
            return witness.returncode == -number and os.getpgid(self._child.pid) == os.getpgrp()
        return True


def exit_like(status: int) -> NoReturn:
    """Exits with the command's status, or dies of the same signal."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
        # The kernel spares a container's first process.
        status = SIGNALLED - status
    sys.exit(status)


def _new_witness() -> subprocess.Popen[bytes] | None:
    """It ends when the launcher does. An image without `cat` has every signal passed on."""
    try:
        return subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None
