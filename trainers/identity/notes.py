"""Small files in the user's home, which one process leaves for another.

A cluster's hosts mostly share that folder. Where they do not, or it cannot be written, the reader
finds nothing.
"""

import contextlib
import hashlib
import shutil
import time
from pathlib import Path

from goodstream.protos.limits import MAX_EVENT_AGE_SECONDS
from goodstream.trainers.delivery.spool import state_folder


class Notes:
    """The notes on one subject, each a file. It never raises.

    Args:
        kind: the folder for all subjects of this kind.
        subject: anything with a lasting `repr`.
    """

    def __init__(self, kind: str, *subject: object) -> None:
        state = state_folder()
        self._folder = state and state / kind / digest(subject)

    def names(self) -> set[str]:
        with contextlib.suppress(OSError):
            if self._folder:
                return {path.name for path in self._folder.iterdir()}
        return set()

    def read(self, name: str) -> str:
        with contextlib.suppress(OSError):
            if self._folder:
                return (self._folder / name).read_text("utf-8", "replace")
        return ""

    def write(self, name: str, text: str = "") -> None:
        """The first note on a subject also deletes the subjects that are a month old."""
        with contextlib.suppress(OSError):
            if self._folder:
                if not self._folder.exists():
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    _delete_old(self._folder.parent)
                (self._folder / name).write_text(text, "utf-8")

    def clear(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _delete_old(folder: Path) -> None:
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > MAX_EVENT_AGE_SECONDS:
                shutil.rmtree(path)
