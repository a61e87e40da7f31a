"""What an exception, a signal or an exit status says of why a process stopped, as an event."""

import os
import signal
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from goodstream.common.evidence import as_evidence, place_of, sources_in, type_in
from goodstream.common.reasons import (
    Reason,
    Signature,
    lost_peer_in,
    reason_in_traceback,
    signature_in,
    symptom_in,
)
from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.events import Event, now_micros, this_host
from goodstream.trainers.identity.rank import this_local_rank, this_rank

# Its file, line and function.
Frame = tuple[str, int | None, str]

_TRACEBACK = "Traceback (most recent call last):"
_MAX_CHAIN = 20
_MAX_LINES = 200
_MAX_LINE_CHARS = 2_000
# A shell reports a signal as an exit status of this much more.
SIGNALLED = 128
_REASON_BY_SIGNAL = {
    signal.SIGTERM: Reason.PREEMPTED,
    signal.SIGHUP: Reason.PREEMPTED,
    signal.SIGINT: Reason.CANCELLED,
    signal.SIGXCPU: Reason.TIME_LIMIT,
}
# Slurm's SIGTERM comes at the limit. A warning that the job asked for comes some minutes before.
_SIGNAL_NEAR_LIMIT_SECONDS = 90
_NOTICE_NEAR_LIMIT_SECONDS = 600

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_OUR_CODE = str(Path(__file__).parent)


def failure(reason: Reason, evidence: str, is_consequence: bool = False) -> Event:
    """As of now, on this host. `evidence` leaves the host, so it must quote no message.

    A consequence names no rank, since it began with another.
    """
    if reason == Reason.CANCELLED and _is_near_time_limit(_NOTICE_NEAR_LIMIT_SECONDS):
        # `sbatch --signal=INT` warns of the limit, and the job is meant to go on.
        reason = Reason.TIME_LIMIT
    details = EventBatch.Failure(
        reason=reason.value,
        evidence=as_evidence(evidence),
        host=this_host(),
        is_consequence=is_consequence,
    )
    event = Event(kind=Event.FAILURE, time_micros=now_micros(), failure=details)
    if not is_consequence:
        name_rank(event, this_rank(), this_local_rank())
    return event


def name_rank(event: Event, rank: int | None, local_rank: int | None) -> None:
    for name, value in ("rank", rank), ("local_rank", local_rank):
        if value is None:
            event.failure.ClearField(name)
        else:
            setattr(event.failure, name, value)


def from_exception(error: BaseException) -> Event:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        if error.__context__ is None:
            return _from_exit(error, error.code)
        error = error.__context__
    # Another library's error may have attributes of the same names.
    with suppress(AttributeError, TypeError, ValueError):
        if of_child := _of_child(error):
            return of_child
    chain = _with_causes(error)
    messages = [_message_lines(each) for each in chain]
    if found := signature_in([line for message in messages for line in message]):
        signature, line = found
        telling = next(each for each, lines in zip(chain, messages, strict=True) if line in lines)
        # A cause that was attached without being raised has no place of its own.
        place = _place(telling) or _place(error)
        text = "\n".join(messages[chain.index(telling)])
        return _with_signature(signature, type(telling).__name__, place, text)
    reason = reason_in_traceback(_printed_frames(chain))
    return failure(
        reason, as_evidence(type(error).__name__, symptom_in(messages[0]), _place(error))
    )


def from_workers(failed: Mapping[int, Any]) -> Event:
    """Of the first of `torchrun`'s ProcessFailures, which are by rank, and timed to the second."""

    def order(item: tuple[int, Any]) -> tuple[bool, int, bool]:
        _, each = item
        return each.exitcode == -signal.SIGTERM, each.timestamp, each.exitcode >= 0

    events = []
    for rank, each in sorted(failed.items(), key=order):
        # It has the traceback of a script that uses its `record`.
        details = each.message.get("extraInfo", {}) if isinstance(each.message, dict) else {}
        event = _from_printed(details.get("py_callstack", "")) or from_status(each.exitcode)
        event.failure.is_consequence |= each.exitcode == -signal.SIGTERM
        event.time_micros = min(event.time_micros, (each.timestamp + 1) * 1_000_000)
        events.append(_about_child(event, each.pid, rank, each.local_rank))
    causes = (each for each in events if not each.failure.is_consequence)
    return next(causes, events[0])


def from_status(status: int) -> Event:
    """`status` is an exit status, or minus the signal that killed the process."""
    number = -status if status < 0 else status - SIGNALLED
    if number in set(signal.Signals):
        return from_signal(signal.Signals(number))
    return failure(Reason.UNKNOWN, f"exit status {status}")


def from_signal(number: signal.Signals) -> Event:
    reason = _REASON_BY_SIGNAL.get(number, Reason.KILLED)
    evidence = f"{number.name} ({signal.strsignal(number)})"
    if number == signal.SIGTERM and _is_near_time_limit(_SIGNAL_NEAR_LIMIT_SECONDS):
        return failure(Reason.TIME_LIMIT, f"{evidence} at Slurm's time limit")
    return failure(reason, evidence, number == signal.SIGTERM and is_stopped_with_peers())


def from_notice() -> Event:
    """The trainer says that it was told to stop."""
    if _is_near_time_limit(_NOTICE_NEAR_LIMIT_SECONDS):
        return failure(Reason.TIME_LIMIT, "the trainer was told to stop near Slurm's time limit")
    return failure(Reason.PREEMPTED, "the trainer was told to stop")


def is_stopped_with_peers() -> bool:
    """Whether this process's parent is one that sends SIGTERM to its ranks when one has failed."""
    is_deepspeeds = "CROSS_RANK" in os.environ and "LOCAL_SIZE" in os.environ
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = multiprocessing and multiprocessing.parent_process()
    is_spawned = bool(is_child) and "torch.multiprocessing" in sys.modules
    return "TORCHELASTIC_RUN_ID" in os.environ or is_deepspeeds or is_spawned


def telling_frames(frames: Iterable[Frame]) -> list[Frame]:
    """Without Python's own and ours, unless there are no others."""
    frames = list(frames)
    return [frame for frame in frames if _is_telling(frame[0])] or frames


def _is_telling(file: str) -> bool:
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    return not (is_standard or file.startswith((_OUR_CODE, "<frozen ")))


def _is_near_time_limit(seconds: float) -> bool:
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    return end.isdecimal() and abs(int(end) - time.time()) <= seconds


def _from_exit(error: SystemExit, status: int) -> Event:
    if reason_in_traceback(_printed_frames([error])) != Reason.NUMERICS:
        return from_status(status)
    evidence = as_evidence("SystemExit", "the loss is not finite", _place(error))
    return failure(Reason.NUMERICS, evidence)


def _of_child(error: Any) -> Event | None:
    """What `torchrun`'s or `mp.spawn`'s error says of the rank behind it."""
    if hasattr(error, "get_first_failure"):
        return from_workers(error.failures)
    if not hasattr(error, "error_index"):
        return None
    event = _from_printed(str(error)) or from_status(getattr(error, "exit_code", 1))
    # Older versions have only `pid`.
    pid = getattr(error, "error_pid", None) or error.pid
    return _about_child(event, pid, None, error.error_index)


def _about_child(event: Event, pid: int, rank: int | None, local_rank: int) -> Event:
    """With its pid, by which the launcher may know its rank, and when it died."""
    if event.failure.is_consequence or event.failure.reason == Reason.COLLECTIVE_TIMEOUT:
        name_rank(event, None, None)
    else:
        name_rank(event, rank, local_rank)
        event.process.pid = pid
    return event


def _from_printed(text: str) -> Event | None:
    """Of a traceback that another process has handed over as text."""
    _, found, rest = text.partition(_TRACEBACK)
    lines = [line[:_MAX_LINE_CHARS] for line in rest.splitlines() if line.strip()]
    frames = [line for line in lines if line.startswith('  File "')]
    # The last traceback is that of the error itself. Those before it are of its causes.
    raised = [
        line for before, line in pairwise(lines) if before.startswith(" ") and line[0] != " "
    ][-1:]
    if not (found and raised):
        return None
    sources = telling_frames((file, line, "") for file, line in sources_in(frames))
    place = place_of([(file, line) for file, line, _ in sources])
    messages = [line for line in lines if line[0] != " "][-_MAX_LINES:]
    if fit := signature_in(messages):
        return _with_signature(fit[0], type_in(fit[1]) or type_in(raised[0]), place, text)
    evidence = as_evidence(type_in(raised[0]) or "an error", symptom_in(messages), place)
    return failure(reason_in_traceback(frames), evidence)


def _with_signature(row: Signature, error_type: str, place: str, text: str) -> Event:
    """`text` is the message that the row fits."""
    event = failure(row.reason, as_evidence(error_type, row.words, place), row.is_consequence)
    if row.is_consequence and (peer := lost_peer_in(text)) is not None:
        event.failure.rank, event.failure.host = peer, ""
    elif row.reason == Reason.COLLECTIVE_TIMEOUT:
        # This rank has only waited.
        name_rank(event, None, None)
    return event


def _with_causes(error: BaseException) -> list[BaseException]:
    """The error, and those that its traceback would show with it."""
    chain = [error]
    for each in chain:
        cause = each.__cause__ if each.__suppress_context__ else each.__context__
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        chain += [other for other in (cause, *members) if other is not None]
        del chain[_MAX_CHAIN:]
    return chain


def _message_lines(error: BaseException) -> list[str]:
    """The first has the type. Lines of code that a nested traceback quotes are left out."""
    message = ""
    with suppress(Exception):
        message = str(error)
    lines = [line for line in message.split("\n", _MAX_LINES)[:_MAX_LINES] if line.strip()]
    first = ": ".join([type(error).__name__, *lines[:1]])
    others = [line for line in lines[1:] if not line.startswith("  ")]
    return [line[:_MAX_LINE_CHARS] for line in (first, *others)]


def _place(error: BaseException) -> str:
    return place_of([(file, line) for file, line, _ in telling_frames(_frames(error))])


def _printed_frames(errors: list[BaseException]) -> list[str]:
    frames = (frame for each in errors for frame in _frames(each))
    return [f'File "{file}", line {line}, in {name}' for file, line, name in frames]


def _frames(error: BaseException) -> list[Frame]:
    walked = traceback.walk_tb(error.__traceback__)
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in walked]
