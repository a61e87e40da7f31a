"""Whether the kernel has just killed a process of this control group for want of memory."""

import contextlib
import re
import time
from pathlib import Path

_SAMPLE_SECONDS = 30
# By version of control groups: the line that names this process's, and the file with the count.
_COUNTS = (
    (re.compile(r"^\d+:memory:/(.*)", re.MULTILINE), "sys/fs/cgroup/memory", "memory.oom_control"),
    (re.compile(r"^0::/(.*)", re.MULTILINE), "sys/fs/cgroup", "memory.events"),
)
_OOM_KILLS = re.compile(r"^oom_kill (\d+)", re.MULTILINE)


class OomKills:
    """Other processes may share the group, so only the last minute or two of its count tells."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._file = _count_file(root)
        self._older = self._newer = self._count()
        self._sampled = time.monotonic()

    def sample(self) -> None:
        """Call it at least once a minute."""
        if time.monotonic() - self._sampled >= _SAMPLE_SECONDS:
            self._older, self._newer = self._newer, self._count()
            self._sampled = time.monotonic()

    def have_risen(self) -> bool:
        return self._count() > self._older

    def _count(self) -> int:
        with contextlib.suppress(OSError):
            if self._file and (found := _OOM_KILLS.search(self._file.read_text())):
                return int(found[1])
        return 0


def _count_file(root: Path) -> Path | None:
    with contextlib.suppress(OSError):
        groups = (root / "proc/self/cgroup").read_text()
        for line, mount, name in _COUNTS:
            # A container may have its own group mounted as the top one.
            candidates = [root / mount / group / name for group in [*line.findall(groups), ""]]
            if file := next(filter(Path.exists, candidates), None):
                return file
    return None
