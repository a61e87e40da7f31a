"""Which of a job's files give its steps. Two kinds together would count each attempt twice."""

from collections.abc import Iterable, Sequence

from goodstream.ingest.logs.metrics.llama_factory import TrainerLog
from goodstream.ingest.logs.metrics.log import MetricsLog
from goodstream.ingest.logs.metrics.tensorboard import TensorBoardLog
from goodstream.ingest.logs.metrics.wandb import WandbLog
from goodstream.ingest.logs.sources import UnnamedLog
from goodstream.ingest.logs.text.fatal_errors import the_cause
from goodstream.ingest.logs.text.reader import TextLog

TEXT = "the trainer's output"
# From the one that tells most.
_KINDS = (TEXT, WandbLog.kind, TensorBoardLog.kind, TrainerLog.kind)
# A kind is passed over if it covers less than this share of the time that another does.
_LEAST_COVERED = 0.8


def kind_of(log: UnnamedLog) -> str:
    return TEXT if isinstance(log, TextLog) else log.kind


def kinds_with_steps(logs: Iterable[UnnamedLog]) -> list[str]:
    found = {kind_of(log) for log in logs if log.has_steps}
    return [kind for kind in _KINDS if kind in found]


def best_kind(logs: Sequence[UnnamedLog]) -> str:
    """Of one job's files. Where none has steps, a W&B run may still tell how it ended."""
    # Text that lacks the times of its steps may still have those of its saves.
    whole = [log for log in logs if not (isinstance(log, TextLog) and log.problem)]
    if kinds := kinds_with_steps(whole) or kinds_with_steps(logs):
        covered_ms = {kind: _covered_ms(of_kind(kind, logs)) for kind in kinds}
        least_ms = _LEAST_COVERED * max(covered_ms.values())
        return next(kind for kind in kinds if covered_ms[kind] >= least_ms)
    has_ended = any(each.has_ended for log in of_kind(WandbLog.kind, logs) for each in log.attempts)
    return WandbLog.kind if has_ended and not of_kind(TEXT, logs) else TEXT


def of_kind(kind: str, logs: Iterable[UnnamedLog]) -> list[UnnamedLog]:
    return [log for log in logs if kind_of(log) == kind]


def end_by_errors(chosen: Iterable[MetricsLog], texts: Sequence[TextLog]) -> None:
    """Gives the attempts in metrics files the reasons in the job's output, if they pair off."""
    attempts = [each for log in chosen for each in log.attempts if each.start_ms]
    attempts.sort(key=lambda each: each.start_ms or 0)
    told = sorted((each for log in texts for each in log.attempts), key=lambda e: e.first_ms or 0)
    # Text of no format does not show where an attempt begins, so it can tell only of one.
    unformatted = [error for log in texts for error in log.errors.found]
    errors = [list(each.errors.found) for each in told] or [unformatted]
    if len(errors) != len(attempts):
        return
    for attempt, own in zip(attempts, errors, strict=True):
        if not attempt.has_ended and (cause := the_cause(own)):
            attempt.end_with(attempt.clock_ms or 0, cause.as_failure(is_on_first_host=True))


def _covered_ms(logs: Iterable[UnnamedLog]) -> int:
    """From each attempt's start to its last step. Several ranks may tell of the same time."""
    attempts = (each for log in logs for each in log.attempts if each.last_step is not None)
    total_ms = until_ms = 0
    for first_ms, last_ms in sorted((each.first_ms or 0, each.last_step_ms) for each in attempts):
        total_ms += max(last_ms - max(first_ms, until_ms), 0)
        until_ms = max(until_ms, last_ms)
    return total_ms
