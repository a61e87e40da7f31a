"""A training loop's phases, as a framework's hooks tell of them."""

from collections.abc import Generator
from typing import Any

from goodstream.common.causes import EVAL
from goodstream.trainers.recorder import record_goodput


class Loop:
    """Records each step, evaluation and preparation once, however often a hook repeats it.

    Args:
        recorder: any with the usual methods, or None. What it raises is logged.
    """

    def __init__(self, recorder: object) -> None:
        self.recorder = recorder
        self.step: Any = None
        self.is_evaluating = self._is_preparing = False

    def start_preparation(self) -> None:
        self._is_preparing = True
        record_goodput(self.recorder, "record_training_preparation_start_time")

    def end_preparation(self) -> None:
        if self._is_preparing:
            self._is_preparing = False
            record_goodput(self.recorder, "record_training_preparation_end_time")

    def start_step(self, step: Any) -> None:
        """The microbatches of a step all carry its number."""
        if step != self.step:
            self.step = step
            record_goodput(self.recorder, "record_step_start_time", step)

    def set_evaluating(self, is_evaluating: bool) -> None:
        if is_evaluating != self.is_evaluating:
            self.is_evaluating = is_evaluating
            method = f"record_custom_badput_event_{'start' if is_evaluating else 'end'}_time"
            record_goodput(self.recorder, method, custom_badput_event_type=EVAL)

    def evaluating(self) -> Generator[None, object, None]:
        """Watches a call. Evaluations may nest."""
        if not self.is_evaluating:
            self.set_evaluating(True)
            yield
            self.set_evaluating(False)
