"""Figures as tables and pages show them."""

from goodstream.accounting.states import HALTED, State
from goodstream.protos.causes import Cause
from goodstream.protos.formatting import format_duration, format_time
from goodstream.protos.reasons import Reason
from goodstream.protos.snapshot_pb2 import Disruption, Failure, Figures, JobSnapshot
from goodstream.results.health import STALE, stale_warning
from goodstream.results.usage import PRODUCTIVE

_CAUSES = {cause.value: cause for cause in Cause}


def in_words(cause: str) -> str:
    """A newer pipeline may know more causes than this reader."""
    return _CAUSES[cause].words if cause in _CAUSES else cause


def known_cause(cause: str) -> Cause:
    """A cause that this reader does not know is drawn as Other."""
    return _CAUSES.get(cause, Cause.OTHER)


def largest_first(figures: Figures) -> list[str]:
    return sorted(figures.badput_seconds, key=lambda cause: (-figures.badput_seconds[cause], cause))


def format_goodput(figures: Figures | None) -> str:
    return f"{figures.goodput_percent:.1f}%" if figures and figures.elapsed_seconds else "-"


def state_in_words(snapshot: JobSnapshot) -> str:
    """A job that had stopped before its whole pipeline did keeps its state."""
    is_hidden = snapshot.stale and (snapshot.state not in HALTED or stale_warning(snapshot))
    return STALE if is_hidden else snapshot.state


def progress_in_words(snapshot: JobSnapshot) -> str:
    """Empty for a job without a target."""
    target = snapshot.settings.target_steps
    if not target:
        return ""
    done = snapshot.steps_done
    # Rounded down, so that 100% means done.
    words = f"{done:,} of {target:,} steps ({100 * done // target}%)"
    if snapshot.HasField("estimated_finish_at") and not snapshot.stale:
        left = format_duration(snapshot.estimated_finish_at - snapshot.as_of)
        words += (
            f". At its recent goodput it will finish in {left}, "
            f"at {format_time(snapshot.estimated_finish_at)} UTC"
        )
    return f"{words}."


def reason_in_words(reason: str) -> str:
    return reason.replace("_", " ")


def failure_in_words(failure: Failure | Disruption) -> str:
    """As in "out of memory on host-3: MemoryError". It holds users' text."""
    where = f" on {failure.host}" if failure.host else ""
    if failure.reason == Reason.HANG:
        return f"stalled in {failure.evidence}{where}" if failure.evidence else "stalled"
    reason = (
        "unknown reason" if failure.reason == Reason.UNKNOWN else reason_in_words(failure.reason)
    )
    return reason + where + (f": {failure.evidence}" if failure.evidence else "")


def present_failure(snapshot: JobSnapshot) -> Failure | None:
    """Why the job is stalled, down or failed, if it is."""
    is_known = snapshot.state in HALTED and snapshot.HasField("last_failure")
    return snapshot.last_failure if is_known else None


def present_reason(snapshot: JobSnapshot) -> str:
    """To go beside the state. Empty if it would add nothing."""
    failure = present_failure(snapshot)
    if failure is None or failure.reason == Reason.UNKNOWN or snapshot.state == State.STALLED:
        return ""
    return reason_in_words(failure.reason)


def stopped_at(snapshot: JobSnapshot) -> float:
    """When its last step was, or its start if it has taken none."""
    if snapshot.HasField("seconds_since_last_step"):
        return snapshot.as_of - snapshot.seconds_since_last_step
    return snapshot.started_at


def is_explained(disruption: Disruption) -> bool:
    """A snapshot of the first release has no reasons."""
    return disruption.reason not in ("", Reason.UNKNOWN)


def costliest_reasons(figures: Figures) -> list[str]:
    seconds = figures.failure_seconds
    return sorted(seconds, key=lambda reason: (-seconds[reason], reason))


def largest_cause(figures: Figures) -> str | None:
    """None if no cause shows in a goodput with one decimal."""
    large = (
        c
        for c in largest_first(figures)
        if figures.badput_seconds[c] > figures.elapsed_seconds / 2_000
    )
    return next(large, None)


def format_hours(hours: float) -> str:
    return (
        f"{hours:,.0f}"
        if hours >= 100 or not hours
        else f"{hours:.1f}"
        if hours >= 1
        else f"{hours:.2f}"
    )


def group_in_words(group: str, by: str) -> str:
    if by == "cause":
        return "Productive" if group == PRODUCTIVE else in_words(group)
    return reason_in_words(group) if by == "reason" else group


def at_least(disruption: Disruption, amount: str) -> str:
    """An amount that the disruption lost, marked if more may have been."""
    return f"at least {amount}" if disruption.lost_at_least else amount
