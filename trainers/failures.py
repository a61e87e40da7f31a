"""What an exception, a signal or an exit status says of why a process stopped, as an event."""

import os
import signal
import sysconfig
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from goodstream.common.evidence import as_evidence, place_of
from goodstream.common.reasons import Reason, reason_in_traceback, signature_in, symptom_in
from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.events import Event, now_micros, this_host
from goodstream.trainers.identity.rank import this_rank

# Its file, line and function.
Frame = tuple[str, int | None, str]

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
    """As of now, on this host. `evidence` leaves the host, so it must quote no message."""
    if reason == Reason.CANCELLED and _is_near_time_limit(_NOTICE_NEAR_LIMIT_SECONDS):
        # `sbatch --signal=INT` warns of the limit, and the job is meant to go on.
        reason = Reason.TIME_LIMIT
    details = EventBatch.Failure(
        reason=reason.value,
        evidence=as_evidence(evidence),
        host=this_host(),
        is_consequence=is_consequence,
        rank=this_rank(),
    )
    return Event(kind=Event.FAILURE, time_micros=now_micros(), failure=details)


def from_exception(error: BaseException) -> Event:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        if error.__context__ is None:
            return from_status(error.code)
        error = error.__context__
    if killed := _killed_child(error):
        return killed
    chain = _with_causes(error)
    messages = [_message_lines(each) for each in chain]
    if found := signature_in([line for message in messages for line in message]):
        signature, line = found
        telling = next(each for each, lines in zip(chain, messages, strict=True) if line in lines)
        # A cause that was attached without being raised has no place of its own.
        place = _place(telling) or _place(error)
        evidence = as_evidence(type(telling).__name__, signature.words, place)
        return failure(signature.reason, evidence, signature.is_consequence)
    frames = [frame for each in chain for frame in _frames(each)]
    reason = reason_in_traceback(
        [f'File "{file}", line {n}, in {name}' for file, n, name in frames]
    )
    return failure(
        reason, as_evidence(type(error).__name__, symptom_in(messages[0]), _place(error))
    )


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
    # That is also how `torchrun` stops the other ranks when one has failed.
    return failure(reason, evidence, number == signal.SIGTERM and is_under_torchrun())


def from_notice() -> Event:
    """The trainer says that it was told to stop."""
    if _is_near_time_limit(_NOTICE_NEAR_LIMIT_SECONDS):
        return failure(Reason.TIME_LIMIT, "the trainer was told to stop near Slurm's time limit")
    return failure(Reason.PREEMPTED, "the trainer was told to stop")


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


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


def _killed_child(error: BaseException) -> Event | None:
    """A rank that a signal killed could not speak. `torchrun` knows, and when it noticed."""
    if not hasattr(error, "get_first_failure"):
        return None
    _, first = error.get_first_failure()
    if first.exitcode >= 0:
        return None
    event = from_status(first.exitcode)
    event.time_micros = int(first.timestamp * 1e6)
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


def _frames(error: BaseException) -> list[Frame]:
    walked = traceback.walk_tb(error.__traceback__)
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in walked]
