"""The line that goes with a failure. It names code, and never quotes an error's message."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from goodstream.common.formatting import printable
from goodstream.protos.limits import MAX_EVIDENCE_CHARS

_LIBRARY = re.compile(r"-packages/|/lib/python3|^<frozen ")


def as_evidence(error_type: str, signature: str = "", place: str = "") -> str:
    """As in `OSError: No space left on device (save.py:12)`. Any part may be empty."""
    what = error_type if signature in error_type else f"{error_type}: {signature}"
    line = printable(what.removeprefix(": ") + (f" ({place})" if place else ""))
    return line if len(line) <= MAX_EVIDENCE_CHARS else f"{line[: MAX_EVIDENCE_CHARS - 3]}..."


def place_of(frames: Sequence[tuple[str, int | None]]) -> str:
    """The innermost of a traceback's files and lines, and the innermost that is no library's."""
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
    shown = dict.fromkeys([*frames[-1:], *own[-1:]])
    return ", from ".join(f"{PurePath(file).name}:{line}" for file, line in shown)
