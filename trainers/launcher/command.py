"""Runs the trainer's command as if there were no launcher between it and its caller.

The command can still tell. It is a child, so it has another process id and does not lead its group,
and SIGKILL and SIGSTOP cannot be passed on. A signal that is sent to the launcher and then to the
command alone reaches it twice. SIGPIPE and SIGXFSZ have their default actions, since Python does
not say whether the caller ignored them.
"""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from goodstream.common.formatting import printable
from goodstream.trainers.failures import SIGNALLED
from goodstream.trainers.launcher.group_signals import GroupSignals
from goodstream.trainers.log import warn

# As a shell has them.
_CANNOT_RUN, _NOT_FOUND = 126, 127
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# Python ignores these before any of our code runs, and does not say what they were.
_PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)
_OWN_PROCESS = Path("/proc/self")


class Command:
    """It gets the descriptors, the process group and the signal settings that the launcher got.

    So it outlives the launcher, and dies with its group. Make this before any thread: from then
    on the launcher blocks all signals, and `wait` takes them in turn.

    Attributes:
        environment: the caller's.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ignored = (n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN)
        self._ignored = set(ignored).difference(_PYTHON_IGNORES)
        # While that is ignored, the kernel discards a child's status.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._descriptors = _inherited_descriptors()
        _fill_closed_streams()
        self.environment = _inherited_environment()
        self.pid = 0

    def replace_launcher(self, environment: Mapping[str, str]) -> NoReturn:
        """Runs the command in this very process, as `env` does."""
        _forget_own_write_errors()
        self._give_up(self._exec(environment))

    def start(self, environment: Mapping[str, str]) -> None:
        """Exits as a shell would if the command cannot be run.

        Raises:
            OSError: there can be no more processes or descriptors.
        """
        _forget_own_write_errors()
        ours, childs = socket.socketpair()
        with ours:
            with childs:
                self.pid = os.fork()
                if not self.pid:
                    ours.close()
                    self._run_as_child(childs, environment)
            self._group_signals = GroupSignals()
            # A child that has been killed meanwhile is for `wait` to report.
            with contextlib.suppress(ConnectionError):
                ours.shutdown(socket.SHUT_WR)
                if answer := ours.recv(1):
                    os.waitpid(self.pid, 0)
                    self._give_up(answer[0])

    def close_descriptors(self) -> None:
        """All but stderr. A pipe or a lock that the command closes is then really closed."""
        for descriptor in self._descriptors - {2}:
            os.close(descriptor)
        _fill_closed_streams()

    def wait(self, on_signal: Callable[[int], None]) -> int:
        """Passes on signals until the command ends. Returns its status, or minus its signal."""
        status = stopped_by = None
        was_told_to_pause = False
        while status is None or signal.sigpending():
            number = signal.sigwait(signal.valid_signals())
            if number != signal.SIGCHLD:
                # What the caller ignores, as `nohup` does, does not stop the job.
                if number not in self._ignored:
                    on_signal(number)
                if status is None:
                    self._pass_on(number)
            if number in (*_STOPS, signal.SIGCONT):
                was_told_to_pause = number in _STOPS
            while status is None and (change := self._next_change()) is not None:
                stopped_by = os.WSTOPSIG(change) if os.WIFSTOPPED(change) else None
                if os.WIFEXITED(change) or os.WIFSIGNALED(change):
                    status = os.waitstatus_to_exitcode(change)
            # A shell waits to see its job stop. But whoever stops only the command wakes only it.
            if was_told_to_pause and stopped_by and not signal.sigpending():
                _take_default_action(stopped_by)
        self._group_signals.close()
        return status

    def _next_change(self) -> int | None:
        """The command's wait status, if it has a new one."""
        pid, change = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        return change if pid else None

    def _pass_on(self, number: int) -> None:
        # A setuid command may refuse it.
        with contextlib.suppress(OSError):
            came_to_all = self._group_signals.came_to_all(number)
            if not (came_to_all and os.getpgid(self.pid) == os.getpgrp()):
                os.kill(self.pid, number)

    def _run_as_child(self, parent: socket.socket, environment: Mapping[str, str]) -> NoReturn:
        """It waits until GroupSignals can see every signal that the command could handle."""
        try:
            parent.recv(1)
            parent.send(bytes([self._exec(environment)]))
        finally:
            os._exit(_CANNOT_RUN)

    def _exec(self, environment: Mapping[str, str]) -> int:
        """Returns only if it fails, with the error's number."""
        for number in {signal.SIGINT, signal.SIGCHLD, *_PYTHON_IGNORES}:
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        os.environ.clear()
        os.environ.update(environment)
        words = (ctypes.c_char_p * (len(self._words) + 1))(*map(os.fsencode, self._words))
        # Unlike Python's, this one gives a script with no `#!` line to `sh`.
        ctypes.CDLL(None, use_errno=True).execvp(words[0], words)
        return ctypes.get_errno()

    def _give_up(self, error_number: int) -> NoReturn:
        warn(f"cannot run {printable(self._words[0])}: {os.strerror(error_number)}")
        sys.exit(_NOT_FOUND if error_number == errno.ENOENT else _CANNOT_RUN)


def exit_like(status: int) -> NoReturn:
    """Exits with the command's status, or dies of the same signal."""
    if status < 0:
        # The launcher's core would replace the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _take_default_action(-status)
        # The kernel spares a container's first process.
        status = SIGNALLED - status
    # Python's own exit would wait for threads, and change the status if stderr is broken.
    os._exit(status)


def _take_default_action(number: int) -> None:
    if number not in (signal.SIGKILL, signal.SIGSTOP):
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _forget_own_write_errors() -> None:
    """A warning to a broken stderr leaves a signal pending, which is not meant for the command."""
    for number in _PYTHON_IGNORES:
        signal.signal(number, signal.SIG_IGN)


def _inherited_descriptors() -> set[int]:
    """Those that Python opens itself are not inheritable."""
    found = set()
    for path in _OWN_PROCESS.glob("fd/*"):
        with contextlib.suppress(OSError):
            if os.get_inheritable(int(path.name)):
                found.add(int(path.name))
    return found


def _fill_closed_streams() -> None:
    """Or a socket would get a stream's number, and our warnings. The command finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    # Python has none if it started without that descriptor.
    sys.stderr = sys.stderr or os.fdopen(2, "w")


def _inherited_environment() -> dict[str, str]:
    """Python has since added LC_CTYPE, if the locale is C."""
    try:
        entries = os.fsdecode((_OWN_PROCESS / "environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in (each.partition("=") for each in entries) if name}
