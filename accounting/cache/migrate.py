"""Brings a stored ledger up to the present version."""

from itertools import accumulate

from goodstream.accounting.events.compact import Event
from goodstream.protos.ledger_pb2 import LedgerState, Segment
from goodstream.protos.versions import LEDGER_VERSION


def migrate(state: LedgerState) -> None:
    """Its rows stay as they were counted. The present rules apply from its last segment on."""
    if state.version == 1:
        for attempt in state.attempts:
            attempt.may_end_run = attempt.outcome == Event.SUCCEEDED
            attempt.ended = attempt.outcome != Event.OUTCOME_UNKNOWN
            attempt.device_step = attempt.last_step
        for segment in state.segments:
            _add_steps(segment)
        state.late_ms = state.shed_ms = state.as_of_ms
    state.version = LEDGER_VERSION


def _add_steps(segment: Segment) -> None:
    """In version 1 each step event was a boundary, so the intervals say where they were."""
    context = segment.context
    ages_ms = list(accumulate(max(ms, 1) for ms in reversed(context.interval_free_ms)))
    steps_back = list(accumulate(reversed(context.interval_steps)))
    context.step_time_offsets.extend(-ms for ms in reversed(ages_ms))
    context.step_number_offsets.extend(-steps for steps in reversed(steps_back))
