"""What a reader should know before trusting a job's figures."""

from collections.abc import Iterator
from itertools import pairwise

from goodstream.accounting import categories
from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.thresholds import MAX_SKEW_MS
from goodstream.accounting.windows.tally import Tally
from goodstream.common.causes import EVAL, Cause
from goodstream.common.formatting import format_duration
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Attempt, LedgerState
from goodstream.protos.snapshot_pb2 import DataWarning

CLOCK_SKEW = "clock_skew"
# Loads that overlap more than this share of the steps' time may be setting their pace.
INPUT_BOUND_SHARE = 0.5


def data_warnings(state: LedgerState, lineage: Lineage, life: Tally) -> Iterator[DataWarning]:
    """Only of the present life."""
    for kind, message in [
        *_missing_events(state, lineage, life),
        *_confusing_events(state, lineage),
        *_blind_spots(state, lineage, life),
    ]:
        yield DataWarning(kind=kind, message=message)


def _missing_events(state: LedgerState, lineage: Lineage, life: Tally) -> Iterator[tuple[str, str]]:
    if lineage.attempts[0].trigger == Attempt.FIRST_ENTRY:
        yield (
            "missing_start",
            "The job's start is missing, so its life is counted from its first event.",
        )
    if lost := life.by_category.get(categories.LOST_EVENTS):
        yield (
            "lost_events",
            f"Events that never arrived: about {lost}. Steps are spread evenly over a gap, "
            "and a span whose end is missing stops at the next step.",
        )
    if unlogged := lineage.unlogged_steps():
        yield (
            "lost_events",
            f"A restart resumed about {unlogged} steps past the last one logged. "
            "If this job ran them, their time shows as an outage.",
        )
    shed = state.shed_events if state.shed_ms >= lineage.start_ms else 0
    if dropped := life.by_category.get(categories.DROPPED_EVENTS, 0) + shed:
        yield (
            "dropped_events",
            f"Events dropped to bound memory: {dropped}. "
            f"Time they would have explained may show as step work or {Cause.OTHER}.",
        )
    if state.late_events:
        yield (
            "late_events",
            f"Events that came late, and are not in these figures yet: {state.late_events}. "
            "The job is being counted again from its archive.",
        )
    if state.ignored_events and state.late_ms >= lineage.start_ms:
        yield (
            "late_events",
            f"Events that came late, and are not in these figures: {state.ignored_events}. "
            "The archive lacks a part of the run, so give its logs to `goodstream rebuild`.",
        )


def _confusing_events(state: LedgerState, lineage: Lineage) -> Iterator[tuple[str, str]]:
    if shared := next((each for each in reversed(lineage.attempts) if each.rival), None):
        names = {writer.start_id: writer.description for writer in state.writers}
        owner, rival = (
            names.get(each, "an unknown process") for each in (shared.owner, shared.rival)
        )
        yield (
            "several_writers",
            f"Two processes logged steps under this name at once: {owner} and {rival}. "
            "The figures follow the first. Give unrelated jobs names of their own; "
            "among ranks, let only one record.",
        )
    if lineage.is_interleaved():
        yield (
            "several_writers",
            "Step numbers keep going backwards, as when two jobs share this name or several hosts "
            "log the same job. Disruptions and wasted steps are overstated.",
        )
    if any(attempt.renumbered for attempt in lineage.attempts):
        yield (
            "step_numbers",
            "Step numbers start again in each epoch, so they were counted on. They should not "
            "start again: record the global step, or a restart's losses can only be guessed.",
        )
    elif any(_fell_to_the_start(*pair) for pair in pairwise(lineage.with_steps)):
        yield (
            "step_numbers",
            "Step numbers fell back to their start in one process, which counts as a rollback. "
            "If that was a new epoch, record the global step.",
        )
    if abs(state.skew_ms) > MAX_SKEW_MS and state.skew_measured_ms >= lineage.start_ms:
        yield (
            CLOCK_SKEW,
            f"The trainer's clock is {format_duration(abs(state.skew_ms) / SECOND_MS)} "
            f"{'ahead of' if state.skew_ms > 0 else 'behind'} Pub/Sub's, "
            "which shifts its windows and may show as downtime.",
        )


def _fell_to_the_start(earlier: Attempt, attempt: Attempt) -> bool:
    is_from_start = attempt.first_step <= attempt.stride
    return attempt.trigger == Attempt.STEP and is_from_start and not earlier.ended


def _blind_spots(state: LedgerState, lineage: Lineage, life: Tally) -> Iterator[tuple[str, str]]:
    loading_ms = life.by_category.get(categories.ASYNC_LOADING, 0)
    is_measured = lineage.has_device_clock or state.settings.measures_waits
    if not is_measured and life.timed_ms and loading_ms > INPUT_BOUND_SHARE * life.timed_ms:
        yield (
            "input_unmeasured",
            f"Loads ran for {min(loading_ms / life.timed_ms, 1):.0%} of the steps' time. "
            "If the device waited for it, goodput is lower than shown: "
            "call record_step_result to measure that.",
        )
    if state.settings.log_format:
        yield "log_format", _about_the_log(state.settings, life)
    # A job may leave evaluations out long before its first.
    known = {*Cause, *state.custom_names, EVAL}
    if unknown := [name for name in state.settings.excluded if name not in known]:
        yield (
            "unknown_exclusion",
            f"goodput_excluded_causes has {', '.join(map(repr, unknown))}, but that is no cause, "
            f"nor a custom event that this job has logged. The causes are {', '.join(Cause)}.",
        )


def _about_the_log(settings: EventBatch.JobSettings, life: Tally) -> str:
    words = {cause.value: cause.words.lower() for cause in Cause} | {EVAL: "evaluations"}
    unseen = [
        words[name]
        for name in settings.unseen
        if name in words
        and not life.by_category.get(name)
        and not life.by_category.get(categories.CUSTOM_PREFIX + name)
    ]
    message = f"These figures were read from {settings.log_format}."
    if unseen:
        message += (
            f" Not shown there, and so not measured: {', '.join(unseen)}. "
            "Any such time is counted as something else, most often as productive."
        )
    return message
