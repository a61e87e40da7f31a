"""Which job a file belongs to if it names none, as a trainer's output and TensorBoard's do not.

Its folder says, or else the name of its run. The steps in it can join folders, or show that the
folders do not tell.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from goodstream.common.formatting import as_name
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.kinds import best_kind, kind_of, of_kind
from goodstream.ingest.logs.metrics.log import MetricsLog
from goodstream.ingest.logs.path_names import (
    Folder,
    above_wandb_run,
    stem,
    wandb_id_in,
    wandb_run_of,
)
from goodstream.ingest.logs.sources import UnnamedLog
from goodstream.ingest.logs.text.reader import TextLog
from goodstream.ingest.reader import LogError

# The logs of one attempt's ranks agree on a step's time to within this, and on its length.
_RANKS_APART_MS = 120_000
_PACES_APART = 0.2
# One process writes a step to two kinds of file within this time.
_WRITERS_APART_MS = 2_000
# A checkpoint may be later than the last step that was logged.
_UNLOGGED_SHARE = 0.1


class _Attempt(NamedTuple):
    log: UnnamedLog
    events: AttemptEvents


class JobNames:
    """A folder keeps the name that it first got, since its events may have been published."""

    def __init__(self) -> None:
        self._names: dict[Folder, str] = {}
        # So does a file keep its folder, once it has steps.
        self._folders: dict[UnnamedLog, Folder] = {}

    def of(self, logs: Sequence[UnnamedLog]) -> list[str]:
        """The job of each. Raises LogError where they may be of one job or of two."""
        folders = self._folders_of(logs)
        by_folder = defaultdict(list)
        for log, folder in zip(logs, folders, strict=True):
            by_folder[folder].append(log)
        jobs = {folder: _attempts_in(own) for folder, own in by_folder.items()}
        for attempts in jobs.values():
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

    def _folders_of(self, logs: Sequence[UnnamedLog]) -> list[Folder]:
        """A run that has a name or an id is taken for a folder, below the one that it is in."""
        runs = _joined_if_resumed(_runs_among(logs))
        in_runs = {log for own in runs.values() for log in own}
        others = [log for log in logs if log not in in_runs]
        folders = dict(zip(others, _with_metrics_joined(others), strict=True))
        used = {log: folder for log, folder in folders.items() if _is_text(log) or log.has_steps}
        for run, own in runs.items():
            is_alone = sum(each[:-1] == run[:-1] for each in runs) == 1
            folder = _told_elsewhere(run, own, used, is_alone) or run
            kept = next((self._folders[log] for log in own if log in self._folders), folder)
            if folder != kept and folder not in self._folders.values():
                folders |= {log: kept for log, each in folders.items() if each == folder}
            folders |= dict.fromkeys(own, kept)
            used |= {log: kept for log in own if log.has_steps}
        self._folders = {log: folder for log, folder in folders.items() if log.has_steps}
        return [folders[log] for log in logs]


def _is_text(log: UnnamedLog) -> bool:
    return isinstance(log, TextLog)


def _attempts_in(logs: Sequence[UnnamedLog]) -> list[_Attempt]:
    """Those with steps in the files that will be read, in order of time."""
    read = of_kind(best_kind(logs), logs)
    attempts = [
        _Attempt(log, each) for log in read for each in log.attempts if each.has_given_steps
    ]
    return sorted(attempts, key=lambda each: each.events.first_step_ms or 0)


def _runs_among(logs: Sequence[UnnamedLog]) -> dict[Folder, list[UnnamedLog]]:
    """A run has the files with its name or its id, and any others in its W&B folder.

    Those of one name that cannot be one job are told apart by their ids.
    """
    metrics = [log for log in logs if isinstance(log, MetricsLog)]
    ids = {wandb_run_of(log.file.path): log.run_id for log in metrics if log.run_id}
    names = {log.run_id: log.run_name for log in metrics if log.run_id and log.run_name}
    by_name: dict[Folder, dict[str, list[UnnamedLog]]] = defaultdict(lambda: defaultdict(list))
    for log in logs:
        name, run_id = (log.run_name, log.run_id) if isinstance(log, MetricsLog) else ("", "")
        if not run_id and (run := wandb_run_of(log.file.path)):
            run_id = ids.get(run) or wandb_id_in(run)
        folder = above_wandb_run(log.file.folder)
        if run_id:
            name = names.get(run_id) or "/".join([*folder[-1:], run_id])
        if name:
            by_name[*folder, name][run_id].append(log)
    runs: dict[Folder, list[UnnamedLog]] = {}
    for (*above, name), by_id in by_name.items():
        named = [log for own in by_id.values() for log in own]
        try:
            _check_one_job(_attempts_in(named))
        except LogError:
            runs |= {(*above, f"{name}/{each}".rstrip("/")): own for each, own in by_id.items()}
        else:
            runs[*above, name] = named
    return runs


def _joined_if_resumed(runs: dict[Folder, list[UnnamedLog]]) -> dict[Folder, list[UnnamedLog]]:
    """A restart gets a new id unless it is told otherwise, and often a name with the date."""
    attempts = {run: _attempts_in(own) for run, own in runs.items()}
    earlier: list[Folder] = []
    with_steps = [run for run in runs if attempts[run]]
    for run in sorted(with_steps, key=lambda run: attempts[run][0].events.first_step_ms or 0):
        has_resumed = attempts[run][0].events.has_resumed
        beside = (
            [each for each in reversed(earlier) if each[:-1] == run[:-1]] if has_resumed else []
        )
        if resumed := next((e for e in beside if _resumes(attempts[run], attempts[e])), None):
            attempts[resumed] += attempts[run]
            runs[resumed] += runs.pop(run)
        else:
            earlier.append(run)
    return runs


def _told_elsewhere(
    run: Folder, own: Sequence[UnnamedLog], others: dict[UnnamedLog, Folder], is_alone: bool
) -> Folder | None:
    """The folder of another kind of file that tells of the same run, if there is one.

    Text may have no zone, so there only the folders can show it.
    """
    kinds = {kind_of(log) for log in own if not _is_text(log)}
    others = {log: folder for log, folder in others.items() if kind_of(log) not in kinds}
    attempts = [each.events for each in _attempts_in(own)]
    matches = [
        (abs((ours.first_step_ms or 0) - (theirs.first_step_ms or 0)), folder)
        for log, folder in others.items()
        for theirs in log.attempts
        for ours in attempts
        if theirs.has_given_steps and theirs.first_logged == ours.first_logged
    ]
    if matches and min(matches)[0] <= _WRITERS_APART_MS:
        return min(matches)[1]
    taken = {
        folder
        for log, folder in others.items()
        if _is_text(log) or (is_alone and folder == run[:-1])
    }
    return next((run[:size] for size in range(len(run), 0, -1) if run[:size] in taken), None)


def _with_metrics_joined(logs: Sequence[UnnamedLog]) -> list[Folder]:
    """A job with logs in its own folder has the metrics files of any folder below it."""
    with_text = {log.file.folder for log in logs if _is_text(log)}
    taken = {log.file.folder for log in logs}

    def owner(folder: Folder) -> Folder:
        if folder in with_text:
            return folder
        above = (folder[:size] for size in range(len(folder) - 1, 0, -1))
        return next((owner(each) for each in above if each in taken), folder)

    return [owner(log.file.folder) for log in logs]


def _check_one_job(attempts: Sequence[_Attempt]) -> None:
    """They are in order of time."""
    longest = None
    furthest = max((each.events.last_step or 0 for each in attempts), default=0)
    for earlier, later in pairwise(attempts):
        longest = max(longest or earlier, earlier, key=lambda each: each.events.last_step_ms)
        first, second = earlier.events, later.events
        if first.log_format != second.log_format:
            raise _unclear(earlier, later, f"are {first.log_format} and {second.log_format}")
        if _runs_beside(longest.events, second) or _runs_beside(second, longest.events):
            raise _unclear(longest, later, "are at different steps at the same time")
        is_akin = stem(earlier.log.file.path) == stem(later.log.file.path)
        is_joined = is_akin or second.has_resumed or _are_ranks(first, second)
        if _is_text(later.log) and not is_joined:
            raise _unclear(earlier, later, "have unlike names, and neither resumes the other")
        if not _is_text(later.log) and second.last_step == furthest and _repeats(second, first):
            raise _unclear(
                earlier, later, "each go from the start to the same step, with no ending"
            )


def _repeats(second: AttemptEvents, first: AttemptEvents) -> bool:
    """As two seeds' whole runs do, and two attempts that one bug stopped."""
    is_told = first.has_ended or first.target
    is_later = second.is_closed and (second.first_step_ms or 0) > first.last_step_ms
    has_resumed = first.has_resumed or second.has_resumed
    return is_later and first.last_step == second.last_step and not (is_told or has_resumed)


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
        and first.log_format == last.log_format
        # Some logs show their target only by reaching it.
        and last.target in (0, first.target)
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
