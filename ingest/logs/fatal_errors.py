"""Finds the errors in a trainer's output that may have ended it, and picks the one that did."""

import builtins
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from goodstream.common.evidence import as_evidence, place_of
from goodstream.common.reasons import (
    NOTICES,
    Reason,
    reason_in_traceback,
    signature,
    signature_in,
    symptom_in,
)
from goodstream.ingest.logs.lines import NumberedText
from goodstream.ingest.logs.times import STAMP, Stamp
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_NAME_CHARS

_SLURM_NOTICE = "CANCELLED AT "

_MAX_ERRORS = 2_000
_MAX_FRAMES = 200
_MAX_TRACEBACKS = 10_000
_MAX_LINE_CHARS = 2_000
_STAMP_WITHIN_CHARS = 70

# What `srun`, `torchrun`, PyTorch, `pdsh` and Ray put before a line. They nest.
_PREFIX = re.compile(
    r"(?: *\d+: ?|\[[a-z]+\d+\]: ?|[a-z][\w.-]*\d: |[\d.]+: |\([^()]*pid=[^()]*\) )*"
)
_COLLECTOR_STAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) (?:std\w+ [FP] )?")
_TRACEBACK = "Traceback (most recent call last):"
# What Python prints before a traceback that does not end the process.
_SURVIVED = re.compile(r"Exception ignored|--- Logging error|Error processing line|[Ww]arn|WARN")
_ASIDE = re.compile(r'/(?:threading|weakref|multiprocessing/(?:util|queues|resource_\w+))\.py"')
_WARNING = re.compile(r"Warning\b|\bWARN|\bINFO\b|\b[IW]\d{3,4} \d\d:")
_RAISED = re.compile(r"(?:[\w<>]+\.)*(?:[A-Z]\w*[a-z]\w*(?:$|:)|\w+\.[a-z]+: )")
_ERROR = re.compile(r"(?:\w+\.)*[A-Z]\w+(?:Error|Exception): ")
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

_SRUN = r"srun: error: (?P<host>[\w.-]+): tasks? [\d,-]+: "
# Lines outside tracebacks. The reason holds unless one of the general signatures says more.
_LINES = (
    signature(Reason.PREEMPTED, "SIGTERM", r"Received (?:15|Signals.SIGTERM) death signal",
        r"got signal: 15\b", r"SIGTERM caught", r"[Rr]eceived SIGTERM",
        r"Job received termination signal"),
    signature(Reason.PREEMPTED, "preemption",
        r"Job is preempted", r"Saving checkpoint at step \d+ due to preemption"),
    signature(Reason.PREEMPTED, "reached_preemption", r"\breached_preemption(?:$|[=:] ?True)"),
    signature(Reason.KILLED, "Killed", f"{_SRUN}Killed", r"\d Killed\b"),
    signature(Reason.KILLED, "Segmentation fault",
        f"{_SRUN}Segmentation", r"\d Segmentation fault\b"),
    signature(Reason.KILLED, "Aborted", f"{_SRUN}Aborted"),
    signature(Reason.KILLED, "Bus error", f"{_SRUN}Bus"),
    signature(Reason.KILLED, "a rank died of a signal", r"failed \(exitcode: -(?!15\b)\d"),
    signature(Reason.KILLED, "Fatal Python error"),
    signature(Reason.OUT_OF_MEMORY, "Out Of Memory",
        f"{_SRUN}Out Of Memory", r"\boom[-_]kill event"),
    signature(Reason.UNKNOWN, "a task exited", f"{_SRUN}Exited"),
    signature(Reason.UNKNOWN, "CANCELLED", r"CANCELLED AT \d"),
    signature(Reason.UNKNOWN, "Training stopped", "Training stopped: "),
    signature(Reason.UNKNOWN, "Aborting training"),
    signature(Reason.EXCEPTION, "a C++ exception", r"^ *what\(\): "),
    signature(Reason.EXCEPTION, "Check failed", "Check failed: "),
)  # fmt: skip
# Outside a traceback, only these signatures are trusted. Words such as NaN are in ordinary lines.
_TELLING_WORDS = (
    *("Watchdog caught", "uncorrectable ", "Xid", "fallen off the bus"),
    *("No space left on device", "RESOURCE_EXHAUSTED", "found NaN in"),
)
_TELLING = re.compile("|".join(_TELLING_WORDS).replace("Xid", r"\bXid\b"))
# Text without any of these has none of the lines above, and is passed over at once.
_KEYS = (
    *("Traceback (most", "Error: ", "Exception: ", "signal", "SIGTERM", "preempt"),
    *("srun: error", "(exitcode", "Fatal Python", " Killed", " Segmentation", "kill event"),
    *(_SLURM_NOTICE, "Training stopped", "Aborting training", "what():", "Check failed"),
    *_TELLING_WORDS,
)
# A signal or a failed save says what happened, and a later line may say why.
_EXPLAINED_BY = {
    Reason.CHECKPOINT: {Reason.DISK_FULL},
    Reason.KILLED: {Reason.OUT_OF_MEMORY},
    Reason.PREEMPTED: {Reason.TIME_LIMIT, Reason.CANCELLED},
}


@dataclass
class FatalError:
    reason: Reason
    # It may hold anything, and stays on this host.
    line: str
    evidence: str
    # It says only that something went wrong, perhaps in another process.
    is_vague: bool
    # It is a Python exception, and not one of a side thread or of a clean-up.
    is_raised: bool
    host: str = ""
    # The line's own time, or else the next that the file has, which it cannot be later than.
    stamp: Stamp | None = None
    is_own_stamp: bool = False
    precedes_progress: bool = False

    @property
    def is_slurms(self) -> bool:
        """Then it is certain that the attempt is over."""
        return _SLURM_NOTICE in self.line or "srun: error" in self.line

    @property
    def is_notice(self) -> bool:
        return self.reason in NOTICES or "Training stopped: " in self.line

    @property
    def may_be_of_shutdown(self) -> bool:
        """A process that has done its work may still be stopped, or fail to clean up."""
        is_aside = self.reason in (Reason.KILLED, Reason.EXCEPTION) and not self.is_raised
        return is_aside or self.is_vague or self.reason in NOTICES

    def as_failure(self) -> EventBatch.Failure:
        return EventBatch.Failure(reason=self.reason.value, evidence=self.evidence, host=self.host)


class FatalErrors:
    """Those in the text that it was shown."""

    def __init__(self, keeps_newest: bool = False) -> None:
        """Of very many it keeps the first, unless the text goes on through several attempts."""
        self.found: deque[FatalError] = deque(maxlen=_MAX_ERRORS if keeps_newest else None)
        self._keeps_newest = keeps_newest
        self._unstamped: dict[str, FatalError] = {}
        # By prefix, the frames of tracebacks that have begun. None for one that is harmless.
        self._frames: dict[str, list[str] | None] = {}
        self._previous = ""

    def forget(self) -> None:
        """There was progress, so they were harmless. But steps may go on after a notice."""
        if self.found or self._frames:
            self.found = deque(e for e in self.found if e.is_notice and e.is_own_stamp)
            for notice in self.found:
                notice.precedes_progress = True
            self._unstamped.clear()
            self._frames.clear()

    def scan(self, block: NumberedText, start: int = 0, end: int | None = None) -> None:
        text = block.text[start:end]
        if self._frames or any(key in text for key in _KEYS):
            for number, line in enumerate(text.split("\n"), block.line_at(start)):
                self._take(line[:_MAX_LINE_CHARS], block, number)
        else:
            self._stamp_earlier(text)
            self._previous = text[text.rfind("\n", 0, -1) + 1 :][:_MAX_LINE_CHARS]

    def _take(self, line: str, block: NumberedText, number: int) -> None:
        self._stamp_earlier(line)
        collected = _COLLECTOR_STAMP.match(line)
        prefix = _PREFIX.match(line, collected.end() if collected else 0)
        assert prefix
        writer, body = prefix[0].strip(), line[prefix.end() :].rstrip()
        if not body:
            return
        if body.endswith(_TRACEBACK):
            if len(self._frames) < _MAX_TRACEBACKS:
                is_harmless = _SURVIVED.search(body) or _SURVIVED.match(self._previous)
                self._frames[writer] = None if is_harmless else []
        elif writer in self._frames and body.startswith(" "):
            frames = self._frames[writer]
            if frames is not None and len(frames) < _MAX_FRAMES and 'File "' in body:
                frames.append(body)
        elif writer in self._frames and _RAISED.match(body):
            if (frames := self._frames.pop(writer)) is not None:
                self._add(_judge(body, frames, block.place(number)), line)
        elif any(key in body for key in _KEYS):
            self._add(_judge(body, None, block.place(number)), line)
        self._previous = body

    def _add(self, error: FatalError | None, line: str) -> None:
        if error is None or error.line in self._unstamped:
            return
        if len(self.found) >= _MAX_ERRORS and not self._keeps_newest:
            return
        self.found.append(error)
        # A time in an exception's message is not when it was raised.
        error.stamp = STAMP.search(line, 0, len(line) if error.is_slurms else _STAMP_WITHIN_CHARS)
        error.is_own_stamp = error.stamp is not None
        if error.stamp is None and len(self._unstamped) < _MAX_ERRORS:
            self._unstamped[error.line] = error

    def _stamp_earlier(self, text: str) -> None:
        if self._unstamped and (found := STAMP.search(text)):
            # A match of its own, since one holds on to the whole of its text.
            stamp = STAMP.match(found[0])
            for error in self._unstamped.values():
                error.stamp = stamp
            self._unstamped.clear()


def the_cause(errors: Sequence[FatalError]) -> FatalError | None:
    """The first, unless it says little and a later one says more."""
    if not errors:
        return None
    first = errors[0]
    if first.is_vague:
        # A rank's death makes the others time out, and Slurm then stops them all.
        effects = {Reason.COLLECTIVE_TIMEOUT, *NOTICES}
        first = next((e for e in errors if not (e.is_vague or e.reason in effects)), first)
    better = _EXPLAINED_BY.get(first.reason, set())
    return next((each for each in errors if each.reason in better), first)


def _judge(body: str, frames: Sequence[str] | None, place: str) -> FatalError | None:
    """`frames` are of the traceback that the line ends, if any, and `place` is the line's own."""
    is_raised = frames is not None or _ERROR.match(body) is not None
    row, match = next(((r, m) for r in _LINES if (m := r.pattern.search(body))), (None, None))
    if not (is_raised or row or (_TELLING.search(body) and not _WARNING.search(body))):
        return None
    if fit := signature_in([body]):
        reason, words, _, is_vague = fit[0]
    elif row:
        reason, words = row.reason, symptom_in([body]) or row.words
        is_vague = reason == Reason.UNKNOWN
    elif is_raised:
        reason, words, is_vague = reason_in_traceback(frames or []), symptom_in([body]), False
    else:
        return None
    sources = [(found[1], int(found[2])) for found in map(_FRAME.match, frames or []) if found]
    error_type = _type_in(body) if is_raised else ""
    evidence = as_evidence(
        error_type or ("" if words else "an error"), words, place_of(sources) or place
    )
    host = match.groupdict().get("host") if match else None
    is_raised = is_raised and not (frames and _ASIDE.search(frames[0]))
    return FatalError(reason, body, evidence, is_vague, is_raised, (host or "")[:MAX_NAME_CHARS])


def _type_in(body: str) -> str:
    """Without its module. Empty if the line may only look as if it began with a type."""
    module, name = found.groups() if (found := _TYPE.match(body)) else ("", "")
    is_sure = name in _BUILT_IN_ERRORS or name.endswith(_TYPE_ENDINGS)
    return name if is_sure or module.endswith(_MODULES_OF_ERRORS) else ""
