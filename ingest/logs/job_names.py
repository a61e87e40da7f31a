"""Which job a file belongs to if it names none, as a trainer's output and TensorBoard's do not.

Its folder says. The steps in it can join folders, or show that the folders do not tell.
"""

import math
import os
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from goodstream.common.formatting import as_name
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.path_names import Folder, stem
from goodstream.ingest.logs.sources import UnnamedLog
from goodstream.ingest.logs.text.reader import TextLog
from goodstream.ingest.reader import LogError

# The logs of one attempt's ranks agree on a step's time to within this, and on its length.
_RANKS_APART_MS = 120_000
_PACES_APART = 0.2
# A checkpoint may be later than the last step that was logged.
_UNLOGGED_SHARE = 0.1


class _Attempt(NamedTuple):
    log: UnnamedLog
    events: AttemptEvents


class JobNames:
    """A folder keeps the name that it first got, since its events may have been published."""

    def __init__(self) -> None:
        self._names: dict[Folder, str] = {}

    def of(self, logs: Sequence[UnnamedLog]) -> list[str]:
        """The job of each. Raises LogError where they may be of one job or of two."""
        folders = _with_tensorboard_joined(logs)
        jobs: dict[Folder, list[_Attempt]] = {folder: [] for folder in folders}
        for log, folder in zip(logs, folders, strict=True):
            jobs[folder] += [_Attempt(log, each) for each in log.attempts if each.has_given_steps]
        for attempts in jobs.values():
            attempts.sort(key=lambda each: each.events.first_step_ms or 0)
            _check_one_job(attempts)
        if resumed := _first_resumed(list(filter(None, jobs.values()))):
            name = _joined_name(list(jobs))
            is_renamed = any(self._names.get(folder, name) != name for folder in jobs)
            if is_renamed or not _is_one_job(jobs.values()):
                raise _unclear(*resumed, "are in two jobs' folders, but one resumes the other")
            self._names |= dict.fromkeys(jobs, name)
        for folder in jobs.keys() - self._names.keys():
            self._names[folder] = _shortest_name(folder, jobs.keys() | self._names.keys())
        return [self._names[folder] for folder in folders]


def _with_tensorboard_joined(logs: Sequence[UnnamedLog]) -> list[Folder]:
    """A job with logs in its own folder has the TensorBoard files of any folder below it."""
    taken = {log.file.folder for log in logs}
    with_text = {log.file.folder for log in logs if isinstance(log, TextLog)}

    def owner(folder: Folder) -> Folder:
        if folder in with_text:
            return folder
        above = (folder[:size] for size in range(len(folder) - 1, 0, -1))
        return next((owner(each) for each in above if each in taken), folder)

    return [owner(log.file.folder) for log in logs]


def _check_one_job(attempts: Sequence[_Attempt]) -> None:
    """They are in order of time. Text and TensorBoard files tell of the same ones."""
    attempts = [each for each in attempts if isinstance(each.log, TextLog)] or attempts
    longest = None
    for earlier, later in pairwise(attempts):
        longest = max(longest or earlier, earlier, key=lambda each: each.events.last_step_ms)
        first, second = earlier.events, later.events
        if first.log_format != second.log_format:
            raise _unclear(earlier, later, f"are {first.log_format} and {second.log_format}")
        if _runs_beside(longest.events, second) or _runs_beside(second, longest.events):
            raise _unclear(longest, later, "are at different steps at the same time")
        is_akin = stem(earlier.log.file.path) == stem(later.log.file.path)
        is_joined = is_akin or second.has_resumed or _are_ranks(first, second)
        if isinstance(later.log, TextLog) and not is_joined:
            raise _unclear(earlier, later, "have unlike names, and neither resumes the other")


def _are_ranks(first: AttemptEvents, second: AttemptEvents) -> bool:
    """Whether they begin together and keep pace, as the logs of one attempt's ranks do."""
    apart_ms = (second.first_step_ms or 0) - (first.first_step_ms or 0)
    keep_pace = math.isclose(_step_ms(first), _step_ms(second), rel_tol=_PACES_APART)
    return apart_ms <= _RANKS_APART_MS and keep_pace and first.target == second.target


def _step_ms(attempt: AttemptEvents) -> float:
    steps = (attempt.last_step or 0) - attempt.first_logged
    return (attempt.last_step_ms - (attempt.first_step_ms or 0)) / max(steps, 1)


def _runs_beside(attempt: AttemptEvents, other: AttemptEvents) -> bool:
    """Whether, in the middle of the attempt, the other is at a step that it cannot be at."""
    since_ms, until_ms = attempt.first_step_ms or 0, attempt.last_step_ms
    ends = (other.first_step_ms, other.first_logged), (other.last_step_ms, other.last_step)
    return any(
        since_ms + _RANKS_APART_MS < (time_ms or 0) < until_ms - _RANKS_APART_MS
        and not attempt.first_logged < (step or 0) < (attempt.last_step or 0)
        for time_ms, step in ends
    )


def _first_resumed(jobs: Sequence[Sequence[_Attempt]]) -> tuple[_Attempt, _Attempt] | None:
    """The last attempt in one folder, and the first in another that carries on from it."""
    resumed = [job for job in jobs if job[0].events.has_resumed]
    pairs = ((job[-1], later[0]) for later in resumed for job in jobs if _resumes(later, job))
    return next(pairs, None)


def _resumes(later: Sequence[_Attempt], earlier: Sequence[_Attempt]) -> bool:
    first, last = later[0].events, earlier[-1].events
    lowest = min(each.events.from_step for each in earlier)
    return (
        first.has_resumed
        and not last.has_succeeded
        and (first.log_format, first.target) == (last.log_format, last.target)
        and (first.first_step_ms or 0) > last.last_step_ms
        and lowest <= first.from_step <= (last.last_step or 0) * (1 + _UNLOGGED_SHARE)
    )


def _is_one_job(folders: Iterable[Sequence[_Attempt]]) -> bool:
    """Each carries on from the last, and they were not given as folders with unlike names."""
    jobs = sorted(filter(None, folders), key=lambda job: job[0].events.first_step_ms or 0)
    given = {stem(each.log.file.top.resolve()) for job in jobs for each in job}
    return len(given) == 1 and all(_resumes(later, earlier) for earlier, later in pairwise(jobs))


def _joined_name(folders: Sequence[Folder]) -> str:
    endings = {folder[-1] for folder in folders}
    common = os.path.commonpath([Path(*folder) for folder in folders])
    return as_name(endings.pop() if len(endings) == 1 else Path(common).name) or "job"


def _shortest_name(folder: Folder, folders: set[Folder]) -> str:
    """With as many of its parents as it takes to tell it from the others."""
    size = 1
    while any(other[-size:] == folder[-size:] for other in folders - {folder}):
        size += 1
    return as_name("/".join(folder[-size:])) or "job"


def _unclear(first: _Attempt, second: _Attempt, sign: str) -> LogError:
    return LogError(
        f"{first.log.file.path} and {second.log.file.path} may be one job or two: they {sign}; "
        "give one job's files at a time, or join them with --job NAME"
    )
