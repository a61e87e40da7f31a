"""When a loss counts as diverged. Trainers and the readers of logs share this one rule."""

from typing import NamedTuple

from goodstream.protos.events_pb2 import EventBatch

# From the first bad loss to the newest, both included. A skipped step or two are no divergence.
LEAST_STEPS = 3


class Change(NamedTuple):
    """The event to send. It is timed at the start of its step."""

    kind: EventBatch.Event.Kind
    step: int
    time_micros: int


class Divergence:
    """Follows one attempt's loss, which need not be seen at every step.

    Args:
        is_carried_on: it is not seen from its start, so the loss may have diverged before.
    """

    def __init__(self, is_carried_on: bool = False) -> None:
        self._is_finite = True
        self._first_bad = Change(EventBatch.Event.LOSS_DIVERGED, 0, 0)
        self._newest_bad_step = 0
        self._sent: Change | None = self._first_bad if is_carried_on else None

    def observe(self, step: int, start_micros: int, is_finite: bool) -> Change | None:
        was_finite, self._is_finite = self._is_finite, is_finite
        if is_finite:
            sent, self._sent = self._sent, None
            return Change(EventBatch.Event.LOSS_RECOVERED, step, start_micros) if sent else None
        # After a rollback the steps are counted anew.
        if was_finite or step < self._newest_bad_step:
            self._first_bad = Change(EventBatch.Event.LOSS_DIVERGED, step, start_micros)
        self._newest_bad_step = step
        if self._sent is self._first_bad or step - self._first_bad.step + 1 < LEAST_STEPS:
            return None
        self._sent = self._first_bad
        return self._sent
