"""A stand-in for torch with two GPUs, which notes each breach of CUDA's documented rules."""

import contextlib
import threading
from types import SimpleNamespace


class PerThread(threading.local):
    device = capture_mode = 0


class Cuda:
    def __init__(self):
        self.streams = {0: "default", 1: "default"}
        # The device whose current stream is being captured.
        self.capturing = None
        self.has_run = threading.Event()
        self.has_run.set()
        self.copies, self.waited_for, self.broken_rules = [], [], []
        self._thread = PerThread()

    def require(self, condition, rule):
        if not condition:
            self.broken_rules.append(rule)

    def is_initialized(self):
        return True

    def current_device(self):
        return self._thread.device

    def set_device(self, device):
        self._thread.device = device

    @contextlib.contextmanager
    def device(self, device):
        before, self._thread.device = self._thread.device, device
        yield
        self._thread.device = before

    def current_stream(self):
        return self._thread.device, self.streams[self._thread.device]

    def is_current_stream_capturing(self):
        return self.capturing == self._thread.device

    def cuThreadExchangeStreamCaptureMode(self, mode):
        self._thread.capture_mode = mode.contents.value

    def Event(self, blocking):
        def record(stream):
            self.require(self.capturing != stream[0], "no event in a capture")
            event.stream, event.copies, self.copies = stream, self.copies, []

        def synchronize():
            self.require(threading.current_thread() is not threading.main_thread(), "no waits")
            self.require(self._thread.device == event.stream[0], "no context on another GPU")
            self.require(self.capturing is None or self._thread.capture_mode, "capture mode")
            self.has_run.wait(60)
            for target, number in event.copies:
                target.number = number
            self.waited_for.append(event.stream)

        event = SimpleNamespace(record=record, synchronize=synchronize)
        return event


class Torch:
    float32 = "float32"

    def __init__(self):
        self.cuda = cuda = Cuda()

        class Tensor:
            shape = ()

            def __init__(self, number, device=None, is_pinned=False):
                self.number, self.device, self.is_pinned = number, device, is_pinned
                self.is_cpu, self.is_cuda = device is None, device is not None

            def numel(self):
                return 1

            def is_floating_point(self):
                return True

            def detach(self, *shape):
                return self

            reshape = float = detach

            def item(self):
                cuda.require(self.is_cpu, "no synchronization")
                return self.number

            def copy_(self, source, non_blocking=False):
                """It arrives once a later event has been waited for."""
                cuda.require(non_blocking and self.is_pinned, "no synchronization")
                cuda.require(cuda.capturing != source.device, "no copy in a capture")
                cuda.copies.append((self, source.number))
                return self

        self.Tensor = Tensor

    def zeros(self, size, dtype, device, pin_memory=False):
        parts = [self.Tensor(0.0, is_pinned=pin_memory) for _ in range(size)]
        return SimpleNamespace(unbind=lambda: parts)
