"""Child processes that never outlive the demo."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from goodstream.cli.errors import UsageError

_STOP_SECONDS = 10
_LOG_LINES_SHOWN = 10
# The user's own settings would send the demo's events elsewhere, or mark its runs as a PR's.
_FOREIGN_PREFIXES = ("M_", "GITHUB_", "GOODSTREAM_", "PYTEST_", "PUBSUB_")


class Child:
    def __init__(self, name: str, process: subprocess.Popen[str], log: Path) -> None:
        self._name, self._process, self._log = name, process, log

    def lines(self) -> Iterator[str]:
        """Its output until it exits. Raises UsageError if it fails."""
        assert self._process.stdout is not None
        yield from self._process.stdout
        if self._process.wait():
            raise self._failure()

    def kill(self) -> None:
        self._process.kill()

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise self._failure()

    def _failure(self) -> UsageError:
        ending = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        status = f"{self._name} exited with status {self._process.returncode}; {self._log} ends:"
        return UsageError("\n".join([status, *ending]))


class Processes:
    """Runs Python modules in the demo's folder. Leaving it, also on a signal, stops them all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started: list[subprocess.Popen[str]] = []
        self._may_interrupt = True
        self._interrupted = False
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_FOREIGN_PREFIXES)
        }

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._interrupt)
        return self

    def __exit__(self, *exception: object) -> None:
        self._may_interrupt = False
        for process in reversed(self._started):
            with process:
                # So that `up` takes its dashboard with it. It is built to survive SIGKILL too.
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
                process.kill()
                process.wait()

    def start(self, name: str, module: str, *arguments: str) -> Child:
        log = self._folder / f"{name}.log"
        # An interrupt inside Popen would orphan the child.
        self._may_interrupt = False
        with log.open("a") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                cwd=self._folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        self._started.append(process)
        self._may_interrupt = True
        if self._interrupted:
            self._interrupt()
        return Child(name, process, log)

    def run(self, name: str, module: str, *arguments: str) -> None:
        list(self.start(name, module, *arguments).lines())

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True
        if self._may_interrupt:
            self._may_interrupt = False
            raise KeyboardInterrupt
