"""What a reader should know before trusting a job's figures."""

from collections.abc import Iterator
from itertools import pairwise

from goodstream.accounting import categories
from goodstream.accounting.rows import MINUTE_MS, SECOND_MS
from goodstream.accounting.runs.run import Run
from goodstream.accounting.runs.survival import reach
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
_ATTEMPTS_CHECKED = 100


def data_warnings(state: LedgerState, run: Run, tally: Tally) -> Iterator[DataWarning]:
    """Only of the present run."""
    for kind, message in [
        *_missing_events(state, run, tally),
        *_confusing_events(state, run),
        *_blind_spots(state, tally),
    ]:
        yield DataWarning(kind=kind, message=message)


def _missing_events(state: LedgerState, run: Run, tally: Tally) -> Iterator[tuple[str, str]]:
    if run.attempts[0].trigger == Attempt.FIRST_EVENT:
        yield (
            "missing_start",
            "The job's start is missing, so its run is counted from its first event.",
        )
    if lost := tally[categories.LOST_EVENTS]:
        yield (
            "lost_events",
            f"Events that never arrived: about {lost}. Steps are spread evenly over a gap, "
            "and a span whose end is missing stops at the next step.",
        )
    if unlogged := _unlogged_steps(run):
        yield (
            "lost_events",
            f"A restart resumed about {unlogged} steps past the last one logged. "
            "If this job ran them, their time shows as an outage.",
        )
    shed = state.shed_events if state.shed_ms >= run.start_ms else 0
    if dropped := tally[categories.DROPPED_EVENTS] + shed:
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
    if state.ignored_events and state.late_ms >= run.start_ms:
        yield (
            "late_events",
            f"Events that came late, and are not in these figures: {state.ignored_events}. "
            "The archive lacks a part of the run, so give its logs to `goodstream rebuild`.",
        )


def _unlogged_steps(run: Run) -> int:
    """Steps that the newest attempts built on, and that no attempt logged."""
    unlogged = reached = 0
    for earlier, attempt in pairwise(run.with_steps[-_ATTEMPTS_CHECKED:]):
        reached = max(reached, reach(earlier))
        # With sparse logging, the first step event comes up to a stride after the resumed step.
        unlogged += max(attempt.first_step - attempt.stride - reached, 0)
    return unlogged


def _confusing_events(state: LedgerState, run: Run) -> Iterator[tuple[str, str]]:
    if shared := next((each for each in reversed(run.attempts) if each.other_writer), None):
        names = {writer.start_id: writer.description for writer in state.writers}
        writer, other_writer = (
            names.get(each, "an unknown process") for each in (shared.writer, shared.other_writer)
        )
        yield (
            "several_writers",
            f"Two processes logged steps under this name at once: {writer} and {other_writer}. "
            "The figures follow the first. Give unrelated jobs names of their own; "
            "among ranks, let only one record.",
        )
    if _is_interleaved(run):
        yield (
            "several_writers",
            "Step numbers keep going backwards, as when two jobs share this name or several hosts "
            "log the same job. Disruptions and wasted steps are overstated.",
        )
    if any(attempt.renumbered for attempt in run.attempts):
        yield (
            "step_numbers",
            "Step numbers start again in each epoch, so they were counted on. They should not "
            "start again: record the global step, or a restart's losses can only be guessed.",
        )
    elif any(_fell_to_the_start(*pair) for pair in pairwise(run.with_steps)):
        yield (
            "step_numbers",
            "Step numbers fell back to their start in one process, which counts as a rollback. "
            "If that was a new epoch, record the global step.",
        )
    if abs(state.skew_ms) > MAX_SKEW_MS and state.skew_measured_ms >= run.start_ms:
        yield (
            CLOCK_SKEW,
            f"The trainer's clock is {format_duration(abs(state.skew_ms) / SECOND_MS)} "
            f"{'ahead of' if state.skew_ms > 0 else 'behind'} Pub/Sub's, "
            "which shifts its windows and may show as downtime.",
        )


def _is_interleaved(run: Run) -> bool:
    """Whether steps go backwards more often than any job could roll back."""
    return any(
        one.trigger == other.trigger == Attempt.STEP and other.start_ms - one.start_ms < MINUTE_MS
        for one, other in pairwise(run.attempts)
    )


def _fell_to_the_start(earlier: Attempt, attempt: Attempt) -> bool:
    is_from_start = attempt.first_step <= attempt.stride
    return attempt.trigger == Attempt.STEP and is_from_start and not earlier.ended


def _blind_spots(state: LedgerState, tally: Tally) -> Iterator[tuple[str, str]]:
    loading_ms, steps_ms = tally[categories.UNMEASURED_LOADING], tally[categories.TIMED_MS]
    if steps_ms and loading_ms > INPUT_BOUND_SHARE * steps_ms:
        yield (
            "input_unmeasured",
            f"Loads ran for {min(loading_ms / steps_ms, 1):.0%} of the steps' time. "
            "If the device waited for it, goodput is lower than shown: "
            "call record_step_result to measure that.",
        )
    if state.settings.log_format:
        yield "log_format", _about_the_log(state.settings, tally)
    # A job may leave evaluations out long before its first.
    known = {*Cause, *state.custom_names, EVAL}
    if unknown := [name for name in state.settings.excluded if name not in known]:
        yield (
            "unknown_exclusion",
            f"goodput_excluded_causes has {', '.join(map(repr, unknown))}, but that is no cause, "
            f"nor a custom event that this job has logged. The causes are {', '.join(Cause)}.",
        )


def _about_the_log(settings: EventBatch.JobSettings, tally: Tally) -> str:
    words = {cause.value: cause.words.lower() for cause in Cause} | {EVAL: "evaluations"}
    unseen = [
        words[name]
        for name in settings.unseen
        if name in words and not tally[name] and not tally[categories.CUSTOM_PREFIX + name]
    ]
    message = f"These figures were read from {settings.log_format}."
    if unseen:
        message += (
            f" Not shown there, and so not measured: {', '.join(unseen)}. "
            "Any such time is counted as something else, most often as productive."
        )
    return message
