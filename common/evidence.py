"""The line that goes with a failure. It names code, and never quotes an error's message."""

import builtins
import re
from collections.abc import Sequence
from pathlib import PurePath

from goodstream.common.formatting import printable
from goodstream.protos.limits import MAX_EVIDENCE_CHARS

_LIBRARY = re.compile(r"-packages/|/lib/python3|^<frozen ")
# Any output can land in a traceback, so only what surely names a type or a source file is told.
_TYPE = re.compile(r"((?:[\w<>]+\.)*)(\w+)(?:$|:)", re.ASCII)
_TYPE_ENDINGS = ("Error", "Exception")
_MODULES_OF_ERRORS = (".exceptions.", ".errors.")
_BUILT_IN_ERRORS = {
    name
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, BaseException)
}
_FRAME = re.compile(r' *File "((?:[^"]*/)?[\w.-]+\.pyx?)", line (\d{1,7})\b', re.ASCII)


def as_evidence(error_type: str, signature: str = "", place: str = "") -> str:
    """As in `OSError: No space left on device (save.py:12)`. Any part may be empty."""
    what = error_type if signature in error_type else f"{error_type}: {signature}"
    line = printable(what.removeprefix(": ") + (f" ({place})" if place else ""))
    return line if len(line) <= MAX_EVIDENCE_CHARS else f"{line[: MAX_EVIDENCE_CHARS - 3]}..."


def place_of(frames: Sequence[tuple[str, int | None]]) -> str:
    """The innermost of a traceback's files and lines, and the innermost that is no library's."""
    own = [frame for frame in frames if not is_library(frame[0])]
    shown = dict.fromkeys([*frames[-1:], *own[-1:]])
    return ", from ".join(f"{PurePath(file).name}:{line}" for file, line in shown)


def is_library(file: str) -> bool:
    return _LIBRARY.search(file) is not None


def sources_in(traceback: Sequence[str]) -> list[tuple[str, int]]:
    """The files and lines in the lines of a printed traceback."""
    return [(found[1], int(found[2])) for found in map(_FRAME.match, traceback) if found]


def type_in(line: str) -> str:
    """Of a printed error, without its module. Empty if it may only look as if it began with one."""
    module, name = found.groups() if (found := _TYPE.match(line)) else ("", "")
    is_sure = name in _BUILT_IN_ERRORS or name.endswith(_TYPE_ENDINGS)
    return name if is_sure or module.endswith(_MODULES_OF_ERRORS) else ""
