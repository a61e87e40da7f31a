"""What is news about a job, given what has been told. docs/watch.md states the rules.

News follows from the newest snapshot alone, so nothing has to queue while a webhook is down.
"""

from collections.abc import Sequence
from itertools import pairwise

from goodstream.accounting.states import HALTED, OVER, State
from goodstream.alerting.chat import News, literal
from goodstream.analysis.words import (
    failure_in_words,
    format_goodput,
    format_hours,
    in_words,
    largest_first,
    present_failure,
)
from goodstream.common.formatting import format_duration, format_time
from goodstream.protos.snapshot_pb2 import Disruption, Failure, JobSnapshot
from goodstream.storage.watch_memory import JobMemory

_HOUR_SECONDS = 3_600
# A job that has been silent for longer is history.
_RECENT_SECONDS = 86_400
# The kinds of disruption that a job does not train through.
_STOPS = frozenset({"failure", "preemption", "early_exit", "restart"})
# A restarted job must train this long, and on until it has redone its lost work, up to the most.
_LEAST_STEADY_SECONDS = 10
_MOST_STEADY_SECONDS = 60
_VERBS: dict[str, str] = {
    State.DOWN: "is down",
    State.FAILED: "has failed",
    State.STALLED: "has stalled",
    State.TRAINING: "is training again",
    State.FINISHED: "has finished",
    State.CANCELLED: "was cancelled",
}


def judge(
    snapshot: JobSnapshot, told: JobMemory, since: float, now: float, min_goodput: float
) -> tuple[News | None, JobMemory]:
    """The news, and what to remember once it has been told. `since` is when watching began."""
    # A new life that fails is a new incident.
    is_new_failure = snapshot.state in HALTED and snapshot.started_at > (told.halted_at or 0)
    if told.halted_at is not None and not is_new_failure:
        if not _is_over(snapshot, told.halted_at):
            return None, told
        news = News(_headline(snapshot), f"It lost {_loss(snapshot, told.halted_at)}.")
        return news, _cleared(told, snapshot)
    if now - snapshot.last_event_at > _RECENT_SECONDS:
        return None, told
    missed = _stops(snapshot, max(told.cleared_at, since, now - _RECENT_SECONDS))
    if snapshot.state in HALTED:
        first_at = min([_fell_at(snapshot), *(each.at for each in missed)])
        halted_at = max(first_at, snapshot.started_at)
        return _halt(snapshot, halted_at), told.model_copy(update={"halted_at": halted_at})
    if missed:
        return _judge_restart(snapshot, told, missed)
    return _judge_goodput(snapshot, told, min_goodput)


def judge_stale(snapshot: JobSnapshot, told: JobMemory) -> tuple[News | None, JobMemory]:
    """For a snapshot that has stopped moving while the pipeline runs."""
    if told.is_stale:
        return None, told
    news = News(
        f"{literal(snapshot.job)} has stale figures, so it is not watched.",
        f"They stopped at {format_time(snapshot.as_of)} UTC, when its state was "
        f"{literal(snapshot.state)}. The pipeline is running. `goodstream status` says more.",
    )
    return news, told.model_copy(update={"is_stale": True})


def judge_fresh(snapshot: JobSnapshot, told: JobMemory) -> tuple[News, JobMemory]:
    """For one that was told to be stale, and moves again. Other news follows at the next poll."""
    news = News(
        f"{literal(snapshot.job)} has fresh figures again.",
        f"Its state is {literal(snapshot.state)}.",
    )
    return news, told.model_copy(update={"is_stale": False})


def _halt(snapshot: JobSnapshot, halted_at: float) -> News:
    why = _why(snapshot, present_failure(snapshot), _fell_at(snapshot))
    details = f"{why} Lost so far: {_loss(snapshot, halted_at)}."
    if snapshot.unsaved_seconds:
        details += f" {format_duration(snapshot.unsaved_seconds)} of work is not in a checkpoint."
    return News(_headline(snapshot), details, halted_at)


def _judge_restart(
    snapshot: JobSnapshot, told: JobMemory, missed: list[Disruption]
) -> tuple[News, JobMemory]:
    """For a job that stopped and was started again, with no snapshot seen in between."""
    halted_at, job = missed[0].at, literal(snapshot.job)
    why, loss = _why(snapshot, missed[-1], missed[-1].at), _loss(snapshot, halted_at)
    if _is_over(snapshot, halted_at):
        headline = f"{job} went down, was restarted and {_VERBS[snapshot.state]}."
        return News(headline, f"{why} It lost {loss}.", halted_at), _cleared(told, snapshot)
    news = News(f"{job} went down and was restarted.", f"{why} Lost so far: {loss}.", halted_at)
    return news, told.model_copy(update={"halted_at": halted_at})


def _judge_goodput(
    snapshot: JobSnapshot, told: JobMemory, level: float
) -> tuple[News | None, JobMemory]:
    if not _is_ordinary_hour(snapshot, told):
        return None, told
    hour = snapshot.windows[_HOUR_SECONDS]
    if hour.goodput_percent >= level:
        good_since = told.good_since or snapshot.as_of
        if told.is_low and snapshot.as_of - good_since < _HOUR_SECONDS:
            return None, told.model_copy(update={"good_since": good_since})
        return None, JobMemory(cleared_at=told.cleared_at)
    low = JobMemory(cleared_at=told.cleared_at, is_low=True)
    if told.is_low:
        return None, low
    lost = _cost(snapshot, hour.elapsed_seconds - hour.productive_seconds)
    details = f"It was {format_goodput(hour)} over the last hour, which lost {lost}."
    for cause in largest_first(hour)[:1]:
        seconds = format_duration(hour.badput_seconds[cause])
        details += f" The largest cause is {literal(in_words(cause))}, with {seconds}."
    return News(f"{literal(snapshot.job)} has goodput under {level:g}%.", details), low


def _is_ordinary_hour(snapshot: JobSnapshot, told: JobMemory) -> bool:
    """Whether the last hour is clear of the job's start-up, and of incidents that were told."""
    hour, life = snapshot.windows.get(_HOUR_SECONDS), snapshot.cumulative
    if hour is None or not hour.HasField("goodput_percent") or snapshot.state in OVER:
        return False
    trained_before = life.productive_seconds > hour.productive_seconds + 1
    is_grown = trained_before or life.elapsed_seconds >= 2 * _HOUR_SECONDS
    is_clear = snapshot.as_of - told.cleared_at >= _HOUR_SECONDS
    return is_grown and is_clear and not hour.paused_seconds


def _is_over(snapshot: JobSnapshot, halted_at: float) -> bool:
    if snapshot.state != State.TRAINING:
        return snapshot.state in OVER
    stops = _stops(snapshot, halted_at)
    if not stops:
        return True
    needed = min(_LEAST_STEADY_SECONDS + stops[-1].seconds_lost, _MOST_STEADY_SECONDS)
    if snapshot.HasField("crash_loop"):
        needed = _HOUR_SECONDS
    elif len(stops) > 1:
        # Failures that differ, or that follow a checkpoint, are no crash loop to the pipeline.
        lasted = stops[-1].at - _resumed_at(stops[-2])
        needed = max(needed, min(2 * lasted, _HOUR_SECONDS))
    return _last_step_at(snapshot) - _resumed_at(stops[-1]) >= needed


def _cleared(told: JobMemory, snapshot: JobSnapshot) -> JobMemory:
    return told.model_copy(update={"halted_at": None, "cleared_at": snapshot.as_of})


def _stops(snapshot: JobSnapshot, restarted_after: float) -> list[Disruption]:
    """A disruption is recorded at its restart, and its own time may be long before that."""
    return [
        each
        for each in snapshot.recent_disruptions
        if each.kind in _STOPS and each.at + each.seconds_down >= restarted_after
    ]


def _resumed_at(stop: Disruption) -> float:
    return stop.at + stop.seconds_down + stop.seconds_to_first_step


def _last_step_at(snapshot: JobSnapshot) -> float:
    return snapshot.as_of - snapshot.seconds_since_last_step


def _fell_at(snapshot: JobSnapshot) -> float:
    """The failure's time, to go beside its reason. The pages date an outage by the last step."""
    if failure := present_failure(snapshot):
        return failure.at
    has_stepped = snapshot.HasField("seconds_since_last_step")
    return _last_step_at(snapshot) if has_stepped else snapshot.last_event_at


def _headline(snapshot: JobSnapshot) -> str:
    return f"{literal(snapshot.job)} {_VERBS[snapshot.state]}."


def _why(snapshot: JobSnapshot, failure: Failure | Disruption | None, at: float) -> str:
    reason = literal(failure_in_words(failure) if failure else "unknown")
    why = f"It stopped at {format_time(at)} UTC. Reason: {reason}."
    if snapshot.HasField("crash_loop"):
        why += f" It is in a crash loop, with {snapshot.crash_loop.failures} failures so far."
    return why


def _loss(snapshot: JobSnapshot, halted_at: float) -> str:
    """The incident's time without steps, and the work that had to be done again."""
    stops = _stops(snapshot, halted_at)
    if not stops:
        return _cost(snapshot, _lost_without_restart(snapshot, halted_at))
    seconds = stops[-1].seconds_to_first_step
    if snapshot.state in HALTED:
        seconds += snapshot.as_of - max(_fell_at(snapshot), _resumed_at(stops[-1]))
    elif not stops[-1].HasField("seconds_to_first_step"):
        seconds += snapshot.as_of - _resumed_at(stops[-1])
    earlier = [(each.seconds_lost + each.seconds_down, each.chips) for each in stops]
    earlier += [(one.seconds_to_first_step, later.chips) for one, later in pairwise(stops)]
    return _cost(snapshot, seconds, earlier)


def _lost_without_restart(snapshot: JobSnapshot, halted_at: float) -> float:
    if snapshot.started_at > halted_at:
        return snapshot.started_at - halted_at
    seconds = snapshot.as_of - halted_at
    if snapshot.state in HALTED:
        return seconds
    # A job that was only cut off from the pipeline has now shown that it went on training.
    covering = [figures for size, figures in snapshot.windows.items() if size >= seconds]
    lost = (
        each.elapsed_seconds - each.productive_seconds for each in (snapshot.cumulative, *covering)
    )
    return min(seconds, *lost)


def _cost(snapshot: JobSnapshot, seconds: float, earlier: Sequence[tuple[float, int]] = ()) -> str:
    """Of seconds on the job's present chips, and of earlier ones, each with its own chips."""
    parts = [*earlier, (max(seconds, 0), snapshot.settings.chips)]
    words = format_duration(sum(seconds for seconds, _ in parts))
    if not all(chips for _, chips in parts):
        return words
    chip_hours = sum(seconds * chips for seconds, chips in parts) / _HOUR_SECONDS
    return f"{words} ({format_hours(chip_hours)} chip-hours)"
