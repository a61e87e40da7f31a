"""When a job's outage begins and ends for the chat, and what it cost. See docs/monitor.md."""

from collections.abc import Sequence
from itertools import pairwise

from goodstream.accounting.states import HALTED, OVER, State
from goodstream.alerting.alert import Observation
from goodstream.alerting.chat import Notification, literal
from goodstream.analysis.words import failure_in_words, format_hours, present_failure
from goodstream.common.formatting import format_duration, format_time
from goodstream.protos.snapshot_pb2 import Disruption, Failure, JobSnapshot

KEY = "job-down"

_HOUR_SECONDS = 3_600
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


def is_history(seen: Observation) -> bool:
    """Whether the job has been silent for too long to be told of."""
    return seen.now - seen.job.last_event_at > _RECENT_SECONDS


def began_at(seen: Observation) -> float | None:
    """Of the outage that goes on, or of one that a restart ended before it could be told."""
    snapshot, incident = seen.job, seen.incident(KEY)
    # A new run that fails is a new incident.
    is_new_failure = snapshot.state in HALTED and snapshot.started_at > incident.began_at
    if incident.is_open and (not is_new_failure or is_history(seen)):
        return None if _is_over(snapshot, incident.began_at) else incident.began_at
    if is_history(seen):
        return None
    since = max(incident.closed_at, seen.first_started_at, seen.now - _RECENT_SECONDS)
    missed = [each.at for each in _stops(snapshot, since)]
    if snapshot.state in HALTED:
        return max(min([_failed_at(snapshot), *missed]), snapshot.started_at)
    return missed[0] if missed else None


def opening(seen: Observation) -> Notification:
    snapshot, halted_at = seen.job, seen.incident(KEY).began_at
    job, loss = literal(snapshot.job), _loss(snapshot, halted_at)
    if snapshot.state in HALTED:
        why = _why(snapshot, present_failure(snapshot), _failed_at(snapshot))
        details = f"{why} Lost so far: {loss}."
        if unsaved := snapshot.unsaved_seconds:
            details += f" {format_duration(unsaved)} of work is not in a checkpoint."
        return Notification(_headline(snapshot), details, halted_at)
    # It stopped and was started again, with no snapshot seen in between.
    stop = _stops(snapshot, halted_at)[-1]
    why = _why(snapshot, stop, stop.at)
    if _is_over(snapshot, halted_at):
        headline = f"{job} went down, was restarted and {_VERBS[snapshot.state]}."
        return Notification(headline, f"{why} It lost {loss}.", halted_at)
    headline = f"{job} went down and was restarted."
    return Notification(headline, f"{why} Lost so far: {loss}.", halted_at)


def closing(seen: Observation) -> Notification:
    loss = _loss(seen.job, seen.incident(KEY).began_at)
    return Notification(_headline(seen.job), f"It lost {loss}.")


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


def _failed_at(snapshot: JobSnapshot) -> float:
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
        return cost(snapshot, _lost_without_restart(snapshot, halted_at))
    seconds = stops[-1].seconds_to_first_step
    if snapshot.state in HALTED:
        seconds += snapshot.as_of - max(_failed_at(snapshot), _resumed_at(stops[-1]))
    elif not stops[-1].HasField("seconds_to_first_step"):
        seconds += snapshot.as_of - _resumed_at(stops[-1])
    earlier = [(each.seconds_lost + each.seconds_down, each.chips) for each in stops]
    earlier += [(one.seconds_to_first_step, later.chips) for one, later in pairwise(stops)]
    return cost(snapshot, seconds, earlier)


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


def cost(snapshot: JobSnapshot, seconds: float, earlier: Sequence[tuple[float, int]] = ()) -> str:
    """Of seconds on the job's present chips, and of earlier ones, each with its own chips."""
    # A scheduler takes the chips of a job that has stopped.
    is_released = snapshot.settings.scheduler_attempt and snapshot.state in (
        State.DOWN,
        State.FAILED,
    )
    parts = [*earlier, (max(seconds, 0), 0 if is_released else snapshot.settings.chips)]
    words = format_duration(sum(seconds for seconds, _ in parts))
    if not all(chips for _, chips in parts):
        return words
    chip_hours = sum(seconds * chips for seconds, chips in parts) / _HOUR_SECONDS
    return f"{words} ({format_hours(chip_hours)} chip-hours)"
