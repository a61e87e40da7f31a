"""Finds the errors in a trainer's output that may have ended it, and picks the one that did."""

import re
import signal
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from goodstream.common.evidence import as_evidence, place_of, sources_in, type_in
from goodstream.common.reasons import (
    NOTICES,
    Reason,
    lost_peer_in,
    reason_in_traceback,
    signature,
    signature_in,
    symptom_in,
)
from goodstream.ingest.logs.lines import NumberedText
from goodstream.ingest.logs.text.prefixes import Prefixes, without_times
from goodstream.ingest.logs.times import STAMP, Stamp
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_NAME_CHARS

_SLURM_NOTICE = "CANCELLED AT "

_MAX_ERRORS = 2_000
_MAX_FRAMES = 200
_MAX_TRACEBACKS = 10_000
_MAX_LINE_CHARS = 2_000
_STAMP_WITHIN_CHARS = 70

_TRACEBACK = "Traceback (most recent call last):"
# What Python prints before a traceback that does not end the process.
_SURVIVED = re.compile(r"Exception ignored|--- Logging error|Error processing line|[Ww]arn|WARN")
_ASIDE = re.compile(r'/(?:threading|weakref|multiprocessing/(?:util|queues|resource_\w+))\.py"')
_WARNING = re.compile(r"Warning\b|\bWARN|\bINFO\b|\b[IW]\d{3,4} \d\d:")
_RAISED = re.compile(r"(?:[\w<>]+\.)*(?:[A-Z]\w*[a-z]\w*(?:$|:)|\w+\.[a-z]+: )")
_ERROR = re.compile(r"(?:\w+\.)*[A-Z]\w+(?:Error|Exception): ")

# PyTorch gives the rank before each line of a traceback. `torchrun` gives the local rank, under its
# role's name and with no space after it.
_RANK_PREFIX = re.compile(r"\[rank(\d{1,7})\]: $")
_LOCAL_RANK_PREFIX = re.compile(r"\[default(\d{1,7})\]:")
_LOCAL_RANK = re.compile(r"\) local_rank: (\d{1,7}) \(pid")
# `mp.spawn`'s words for a process that raised, and for one that could not.
_SPAWNED = re.compile(
    r"(?:^-- P|ProcessExitedException: p)rocess (\d{1,7}) terminated with (?:signal (SIG[A-Z]+))?"
)
# `torchrun`, `mp.spawn` and DeepSpeed stop the other ranks when one has failed.
_STOPS_RANKS = ("closing signal SIGTERM", "via signal SIGTERM", "] Killing subprocess ")
_STOPS_LAUNCHER = re.compile(r"death signal|got signal|Main process received")
# `torchrun`'s summary of the first rank that failed on its host.
_ROOT_CAUSE = "Root Cause (first observed failure):"
_ROOT_CAUSE_FIELD = re.compile(
    r"(?P<indent> *)(?:host +: (?P<host>[\w.-]+)$"
    r"|rank +: (?P<rank>\d{1,7}) \(local_rank: (?P<local_rank>\d{1,7})\)"
    r"|exitcode +: (?P<status>-?\d{1,3}) )",
    re.ASCII,
)
_MAX_ROOT_CAUSE_LINES = 1_000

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
    signature(Reason.KILLED, "a rank died of a signal", r"failed \(exitcode: -(?!15\b)\d",
        r"exits with return code = -(?!15\b)\d"),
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
    *("stopped sending heartbeats", " heartbeat timeout. ", "distributed service detected fatal"),
)
_TELLING = re.compile("|".join(_TELLING_WORDS).replace("Xid", r"\bXid\b"))
# Text without any of these has none of the lines above, and is passed over at once.
_KEYS = (
    *("Traceback (most", "Error: ", "Exception: ", "signal", "SIGTERM", "preempt"),
    *("srun: error", "(exitcode", "Fatal Python", " Killed", " Segmentation", "kill event"),
    *(_SLURM_NOTICE, "Training stopped", "Aborting training", "what():", "Check failed"),
    *("return code = -", "-- Process ", _ROOT_CAUSE, "] Killing ", *_TELLING_WORDS),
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
    rank: int | None = None
    local_rank: int | None = None
    # The rank that printed it, if it only follows from another rank's failure.
    blameless_rank: int | None = None
    # `torchrun` says that this rank was the first of its host to fail.
    is_root_cause: bool = False
    # `mp.spawn` has told of it, so its rank is its local rank on the first host.
    is_spawned: bool = False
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

    @property
    def is_of_lost_peer(self) -> bool:
        """Then its rank is the peer's."""
        return self.is_vague and self.reason == Reason.COLLECTIVE_TIMEOUT

    def as_failure(self, is_on_first_host: bool) -> EventBatch.Failure:
        is_same = self.rank is None and self.is_spawned and is_on_first_host
        return EventBatch.Failure(
            reason=self.reason.value,
            evidence=self.evidence,
            host=self.host,
            rank=self.local_rank if is_same else self.rank,
            local_rank=self.local_rank,
        )


@dataclass
class _Quoted:
    """A rank whose error its launcher is printing."""

    is_spawned: bool = False
    host: str = ""
    rank: int | None = None
    local_rank: int | None = None
    indent: str = ""
    lines_left: int = _MAX_ROOT_CAUSE_LINES


class FatalErrors:
    """Those in the text that it was shown."""

    def __init__(self, keeps_newest: bool = False) -> None:
        """Of very many it keeps the first, unless the text goes on through several attempts."""
        self.found: deque[FatalError] = deque(maxlen=_MAX_ERRORS if keeps_newest else None)
        self._keeps_newest = keeps_newest
        self._unstamped: dict[str, FatalError] = {}
        # By prefix, the frames of tracebacks that have begun. None for one that is harmless.
        self._frames: dict[str, list[str] | None] = {}
        self._prefixes = Prefixes()
        # By the unknown text before a traceback's first line: its writer, and if it is harmless.
        self._maybe_prefixes: dict[str, tuple[str, bool]] = {}
        # The writer of the last such line. The text may be another's unended line, as a bar is.
        self._doubtful_writer = ""
        # By prefix.
        self._quoted: dict[str, _Quoted] = {}
        self._previous = ""
        # The next line may name its peer.
        self._of_lost_peer: FatalError | None = None
        self._are_ranks_stopped = False

    def forget(self) -> None:
        """There was progress, so they were harmless. But steps may go on after a notice."""
        self._are_ranks_stopped = False
        if self.found or self._frames or self._quoted:
            self.found = deque(e for e in self.found if e.is_notice and e.is_own_stamp)
            for notice in self.found:
                notice.precedes_progress = True
            self._unstamped.clear()
            self._frames.clear()
            self._maybe_prefixes.clear()
            self._quoted.clear()

    def scan(self, block: NumberedText, start: int = 0, end: int | None = None) -> None:
        text = block.text[start:end]
        if self._frames or self._quoted or self._of_lost_peer or may_have_errors(text):
            for number, line in enumerate(text.split("\n"), block.line_at(start)):
                self._take(line[:_MAX_LINE_CHARS], block, number)
        else:
            self._stamp_earlier(text)
            last_line = text[text.rfind("\n", 0, -1) + 1 :][:_MAX_LINE_CHARS]
            self._previous = self._prefixes.split(last_line)[1]

    def _take(self, line: str, block: NumberedText, number: int) -> None:
        self._stamp_earlier(line)
        if self._maybe_prefixes:
            self._learn_prefix(line)
        prefix, body = self._prefixes.split(line)
        writer = prefix.strip()
        if not body:
            return
        if error := self._of_lost_peer:
            error.rank, self._of_lost_peer = lost_peer_in(f"{self._previous}\n{body}"), None
        self._are_ranks_stopped |= any(words in body for words in _STOPS_RANKS)
        if quoted := self._follow_quote(writer, body, block.place(number)):
            body = body.removeprefix(quoted.indent)
        if body.endswith(_TRACEBACK):
            if len(self._frames) + len(self._maybe_prefixes) < _MAX_TRACEBACKS:
                self._open_traceback(line, writer, body)
        elif writer in self._frames and body.startswith(" "):
            frames = self._frames[writer]
            if frames is not None and len(frames) < _MAX_FRAMES and 'File "' in body:
                frames.append(body)
        elif writer in self._frames and _RAISED.match(body):
            if (frames := self._frames.pop(writer)) is not None:
                self._add(_judge(body, frames, block.place(number)), line, prefix)
        elif may_have_errors(body):
            self._add(_judge(body, None, block.place(number)), line, prefix)
        self._previous = body

    def _open_traceback(self, line: str, writer: str, body: str) -> None:
        unknown = without_times(body.removesuffix(_TRACEBACK))
        previous = without_times(self._previous).removeprefix(unknown)
        is_harmless = bool(_SURVIVED.search(body) or _SURVIVED.match(previous))
        self._frames[writer] = None if is_harmless else []
        if unknown:
            before = without_times(line.rpartition(_TRACEBACK)[0])
            self._maybe_prefixes[before] = writer, is_harmless
            self._doubtful_writer = writer

    def _learn_prefix(self, line: str) -> None:
        """Text is a prefix if it stands before a traceback's first line, and before a frame."""
        before, frame, _ = line.partition('  File "')
        if frame and (opened := self._maybe_prefixes.pop(without_times(before), None)):
            mistaken_writer, is_harmless = opened
            self._prefixes.learn(before)
            self._frames.pop(mistaken_writer, None)
            self._frames[self._prefixes.split(line)[0].strip()] = None if is_harmless else []
        elif frame and self._frames.get(self._doubtful_writer) == []:
            writer = self._prefixes.split(line)[0].strip()
            if writer not in self._frames:
                self._frames[writer] = self._frames.pop(self._doubtful_writer)

    def _follow_quote(self, writer: str, body: str, place: str) -> _Quoted | None:
        """The rank of which the line tells, if it is part of a launcher's summary."""
        spawned = _SPAWNED.match(body)
        if (spawned or body == _ROOT_CAUSE) and len(self._quoted) < _MAX_TRACEBACKS:
            self._quoted[writer] = (
                _Quoted(True, local_rank=int(spawned[1])) if spawned else _Quoted()
            )
        quoted = self._quoted.get(writer)
        if quoted is None:
            return None
        quoted.lines_left -= 1
        if body.startswith("====") or not quoted.lines_left:
            del self._quoted[writer]
        elif field := _ROOT_CAUSE_FIELD.match(body):
            quoted.indent = field["indent"]
            if field["host"]:
                quoted.host = field["host"][:MAX_NAME_CHARS]
            elif field["rank"]:
                quoted.rank, quoted.local_rank = int(field["rank"]), int(field["local_rank"])
            else:
                self._add(_exit_of_rank(int(field["status"]), body, place), body, writer)
        return quoted

    def _add(self, error: FatalError | None, line: str, prefix: str) -> None:
        if error is None or error.line in self._unstamped:
            return
        if error.is_of_lost_peer:
            error.rank = lost_peer_in(error.line)
            self._of_lost_peer = error if error.rank is None else None
        else:
            _name_rank(error, prefix, self._quoted.get(prefix.strip()))
        if self._are_ranks_stopped and error.reason == Reason.PREEMPTED and not error.is_slurms:
            error.is_vague = not _STOPS_LAUNCHER.search(error.line)
        if len(self.found) >= _MAX_ERRORS and not self._keeps_newest:
            return
        self.found.append(error)
        # A time in an exception's message is not when it was raised.
        within = len(line.rstrip()) - len(error.line) + _STAMP_WITHIN_CHARS
        error.stamp = STAMP.search(line, 0, len(line) if error.is_slurms else within)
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


def may_have_errors(text: str) -> bool:
    return any(key in text for key in _KEYS)


def the_cause(errors: Sequence[FatalError]) -> FatalError | None:
    """The first, unless it says little and a later one says more."""
    if not errors:
        return None
    first = errors[0]
    if first.is_vague:
        # A rank's death makes the others time out, and Slurm then stops them all.
        effects = {Reason.COLLECTIVE_TIMEOUT, *NOTICES}
        causes = [e for e in errors if not (e.is_vague or e.reason in effects)]
        if lost := [each for each in errors if each.is_of_lost_peer]:
            # JAX then aborts the processes that are left.
            causes = [each for each in causes if "Abort" not in each.line]
        blameless = {each.blameless_rank for each in errors}
        exits = [each for each in errors if each.is_root_cause and each.reason == Reason.UNKNOWN]
        named = [each for each in exits if each.rank not in blameless]
        first = [*causes, *lost, *(named if len(named) == 1 else ()), first][0]
    better = _EXPLAINED_BY.get(first.reason, set())
    cause = next((each for each in errors if each.reason in better), first)
    return _with_root_cause(cause, errors)


def _with_root_cause(cause: FatalError, errors: Sequence[FatalError]) -> FatalError:
    """With the ranks and the host that `torchrun` gives for it. Each host has a summary."""
    if cause.is_root_cause or cause.is_vague or cause.reason in NOTICES:
        return cause
    roots = {
        (each.rank, each.local_rank, each.host)
        for each in errors
        if each.is_root_cause
        and cause.rank in (None, each.rank)
        and cause.local_rank in (None, each.local_rank)
    }
    if len(roots) != 1 or (cause.rank is None and cause.reason == Reason.COLLECTIVE_TIMEOUT):
        return cause
    ((rank, local_rank, host),) = roots
    return replace(cause, rank=rank, local_rank=local_rank, host=cause.host or host)


def _name_rank(error: FatalError, prefix: str, quoted: _Quoted | None) -> None:
    """Not for an error that only follows from another rank's."""
    found = _RANK_PREFIX.search(prefix)
    rank = int(found[1]) if found else None
    if spawned := _SPAWNED.search(error.line):
        quoted = _Quoted(is_spawned=True, local_rank=int(spawned[1]))
        if spawned[2] not in (None, "SIGTERM"):
            error.reason, error.is_vague = Reason.KILLED, False
            error.evidence = "a rank died of a signal"
    elif error.is_vague and error.reason != Reason.UNKNOWN:
        error.blameless_rank = quoted.rank if quoted else rank
        return
    if quoted:
        error.host, error.rank, error.local_rank = quoted.host, quoted.rank, quoted.local_rank
        error.is_spawned, error.is_root_cause = quoted.is_spawned, not quoted.is_spawned
    elif error.reason != Reason.COLLECTIVE_TIMEOUT:
        local_rank = _LOCAL_RANK_PREFIX.search(prefix) or _LOCAL_RANK.search(error.line)
        error.rank = rank
        error.local_rank = int(local_rank[1]) if local_rank else None


def _exit_of_rank(status: int, line: str, place: str) -> FatalError | None:
    """None for SIGTERM, which is how a rank is stopped."""
    if status == -signal.SIGTERM:
        return None
    if status < 0:
        evidence = as_evidence("", "a rank died of a signal", place)
        return FatalError(Reason.KILLED, line, evidence, is_vague=False, is_raised=False)
    evidence = as_evidence("", f"exit status {status}", place)
    return FatalError(Reason.UNKNOWN, line, evidence, is_vague=True, is_raised=False)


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
    sources = sources_in(frames or [])
    error_type = type_in(body) if is_raised else ""
    evidence = as_evidence(
        error_type or ("" if words else "an error"), words, place_of(sources) or place
    )
    host = match.groupdict().get("host") if match else None
    is_raised = is_raised and not (frames and _ASIDE.search(frames[0]))
    return FatalError(reason, body, evidence, is_vague, is_raised, (host or "")[:MAX_NAME_CHARS])
