"""Brings a stored ledger up to the present version."""

from itertools import accumulate

from goodstream.accounting.events.compact import Event
from goodstream.protos.ledger_pb2 import LedgerState, Page
from goodstream.protos.versions import LEDGER_VERSION


def migrate(state: LedgerState) -> None:
    """Its rows stay as they were counted. The present rules apply from its last page on."""
    if state.version == 1:
        for attempt in state.attempts:
            attempt.may_end_run = attempt.outcome == Event.SUCCEEDED
            attempt.ended = attempt.outcome != Event.OUTCOME_UNKNOWN
            attempt.device_step = attempt.last_step
        for page in state.pages:
            _add_entries(page)
        state.late_ms = state.shed_ms = state.as_of_ms
    state.version = LEDGER_VERSION


def _add_entries(page: Page) -> None:
    """In version 1 each step entry was a mark, so the intervals say where they were."""
    carry = page.carry
    ages_ms = list(accumulate(max(ms, 1) for ms in reversed(carry.interval_work_ms)))
    steps_back = list(accumulate(reversed(carry.interval_steps)))
    carry.entry_time_offsets.extend(-ms for ms in reversed(ages_ms))
    carry.entry_step_offsets.extend(-steps for steps in reversed(steps_back))
