"""Hears a signal first, then lets it do what it would have done."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

# `jax.distributed` handles SIGTERM in C++, to coordinate a checkpoint before preemption. The
# signal module neither sees that handler nor can put it back, so the C library does both.
_sigaction = ctypes.CDLL(None).sigaction
_getsig = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
# More than any platform's `struct sigaction`. Its bytes are only stored and handed back.
_SIGACTION_BYTES = 512

# Is given the signal, and whether that will end the process as soon as it returns.
OnSignal = Callable[[signal.Signals, bool], None]


def _on_main_thread() -> bool:
    """Python lets no other thread change a signal handler."""
    return threading.current_thread() is threading.main_thread()


def is_fatal(number: int) -> bool:
    """Whether the signal has its default action, which is a null address."""
    return _getsig(number) is None


class StopSignals:
    """Listens for the signals that stop a job."""

    def __init__(self, on_signal: OnSignal) -> None:
        self._on_signal = on_signal
        self._listeners: list[_Listener] = []

    def listen(self) -> None:
        """In front of the handlers that are there now. Off the main thread it does nothing."""
        if not _on_main_thread():
            return
        numbers = {signal.SIGTERM}
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            numbers.add(signal.SIGINT)
        # A trainer that handles or ignores a hang-up is not stopped by it.
        if is_fatal(signal.SIGHUP):
            numbers.add(signal.SIGHUP)
        for number in numbers - {each.number for each in self._listeners if each.is_first()}:
            self._listeners.append(_Listener(number, self._on_signal))

    def remove(self) -> None:
        while self._listeners:
            self._listeners.pop().remove()


class _Listener:
    """Installs itself in front of the current handler. Create it on the main thread."""

    def __init__(self, number: signal.Signals, listen: OnSignal) -> None:
        self.number = number
        self._listen = listen
        self._previous_action = ctypes.create_string_buffer(_SIGACTION_BYTES)
        _sigaction(self.number, None, self._previous_action)
        self._previous_address = _getsig(self.number)
        self._previous = signal.signal(self.number, self)
        self._python_address = _getsig(self.number)

    def is_first(self) -> bool:
        """False once the trainer or a library has installed a handler over this one."""
        return self._is_pythons_handler() and _getsig(self.number) == self._python_address

    def remove(self) -> None:
        """Puts the previous handler back, unless a newer one has taken over."""
        if _on_main_thread() and self._is_pythons_handler():
            action = self._previous_action
            if not self.is_first():  # The newer one is native, and the next call would undo it.
                action = ctypes.create_string_buffer(_SIGACTION_BYTES)
                _sigaction(self.number, None, action)
            signal.signal(self.number, self._previous or signal.SIG_DFL)
            _sigaction(self.number, action, None)

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        # A newer handler that calls its predecessor does not mean to end the process.
        first = self.is_first()
        # The default action is a null address. The kernel spares a container's first process.
        fatal = first and self._previous_address is None and os.getpid() != 1
        try:
            self._listen(self.number, fatal)
        finally:
            if callable(self._previous) and self._previous_address == self._python_address:
                self._previous(signal_number, frame)
            elif first:
                self.remove()
                signal.raise_signal(signal_number)

    def _is_pythons_handler(self) -> bool:
        return signal.getsignal(self.number) is self


def call_after_fork(reset_child: Callable[[], None]) -> None:
    """Calls the function in each forked child, before the child can hear a signal.

    Python forgets a signal that reaches a handler in a child's first moments, so a worker that
    is terminated as soon as it starts would otherwise live on.
    """
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    # Children run these in order.
    os.register_at_fork(after_in_child=reset_child)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=unblock)
