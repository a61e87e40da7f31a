"""Tells a hand-written loop's waits for data from its evaluations.

A pass over a DataLoader is for training once a backward pass has followed one of its batches.
Until then its loads are held, and they are dropped if it turns out to be an evaluation.
"""

import sys
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from goodstream.common.causes import EVAL
from goodstream.trainers.adapters.patches import Result
from goodstream.trainers.events import MILLISECOND, now_micros
from goodstream.trainers.recorder import GoodputRecorder

_MOST_HELD = 256
# A loop may fetch this many batches before it needs them.
_MOST_AHEAD = 2
# A loop that spends this share of a pass in loads is fetching ahead, or skipping batches.
_ONLY_LOADING = 0.9
Timed = Generator[None, Result, Result]


def as_time(micros: int) -> datetime:
    return datetime.fromtimestamp(micros / 1e6, UTC)


@dataclass(slots=True)
class _Pass:
    is_for_training: bool = False
    # Its batches since the last backward pass, when the first was asked for, and their loads' time.
    unused: int = 0
    since_micros: int = 0
    loading_micros: int = 0

    def forget_batches(self) -> None:
        self.unused = self.since_micros = self.loading_micros = 0


class LoaderPasses:
    """Used from the training thread.

    Args:
        in_eval_mode: it keeps there the ids of the modules put in that mode since the last
            backward pass.

    Attributes:
        recorder: None until the first step. What comes before that is preparation.
    """

    def __init__(self, in_eval_mode: set[int]) -> None:
        self.recorder: GoodputRecorder | None = None
        self._in_eval_mode, self._eval_mode_micros = in_eval_mode, 0
        self._passes: WeakKeyDictionary[object, _Pass] = WeakKeyDictionary()
        self._held: deque[tuple[_Pass, int, int]] = deque(maxlen=_MOST_HELD)
        self._is_evaluating = False
        # When the last load ended that was not known to be for training.
        self._loaded_micros = 0
        # The newest start or end of an evaluation.
        self._edge_micros = 0
        self._in_step = self._most_in_step = 0
        self._has_switched = self._had_switched = False

    @property
    def prepared_micros(self) -> int:
        """The first step began no sooner: with its first load, or after an evaluation."""
        return self._held[0][1] if self._held else self._edge_micros

    def iterating(self, call: Timed) -> Timed:
        """Watches the start of a pass, in which workers start."""
        began = now_micros()
        self.end_evaluation(began)
        if self.recorder is None and any(each.unused for each, _, _ in self._held):
            # The script only looked at a batch.
            self._held.clear()
        result = yield from call
        if result.error is None:
            ended = now_micros()
            new = _Pass(since_micros=began, loading_micros=ended - began)
            self._passes[result.value] = new
            self._held.append((new, began, ended))
        return result

    def loading(self, iterator: object, call: Timed) -> Timed:
        """Watches the load of a batch."""
        this = self._passes.get(iterator) or self._passes.setdefault(iterator, _Pass())
        began, has_no_grad = now_micros(), not sys.modules["torch"].is_grad_enabled()
        if this.is_for_training and self.recorder and not (has_no_grad and self._in_eval_mode):
            self.end_evaluation(began)
            self._in_eval_mode.clear()
            self.recorder.record_data_loading_start_time()
            result = yield from call
            self.recorder.record_data_loading_end_time()
            self._in_step += 1
            return result

        this.since_micros = this.since_micros or began
        result = yield from call
        self._loaded_micros = now_micros()
        is_over = isinstance(result.error, StopIteration)
        this.unused += not is_over
        this.loading_micros += self._loaded_micros - began
        if not self._is_evaluating:
            self._held.append((this, began, self._loaded_micros))
            if self._is_evaluation(this, has_no_grad, is_over):
                self._start_evaluation(this.since_micros)
        if self._is_evaluating:
            this.forget_batches()
            if is_over:
                self.end_evaluation(self._loaded_micros)
        return result

    def set_mode(self, module: object, is_training: bool) -> None:
        """From `eval` to `train` with no backward pass between is an evaluation too."""
        now = now_micros()
        if not is_training:
            if not self._in_eval_mode:
                self._eval_mode_micros = now
            self._in_eval_mode.add(id(module))
            return
        # A loop that switches in every step makes its samples or its targets that way.
        is_long = now - max(self._eval_mode_micros, self._edge_micros) > 2 * MILLISECOND
        if is_long and not self._had_switched:
            self._start_evaluation(now, drops_loads=False)
        self._has_switched = True
        self.end_evaluation(now)
        self._in_eval_mode.clear()

    def end_evaluation(self, micros: int = 0) -> None:
        """By default, with its last load."""
        if self._is_evaluating:
            self._is_evaluating = False
            ended = self._next_edge(micros or self._loaded_micros)
            if self.recorder:
                self.recorder.record_custom_badput_event_end_time(ended, EVAL)

    def note_used(self) -> None:
        """The batches that are held were for training."""
        self.end_evaluation()
        self._in_eval_mode.clear()
        while self.recorder and self._held:
            this, began, ended = self._held.popleft()
            self.recorder.record_data_loading_start_time(as_time(began))
            self.recorder.record_data_loading_end_time(as_time(ended))
            self._in_step += this.unused
            this.is_for_training |= this.unused > 0
            this.forget_batches()

    def note_step_done(self) -> None:
        self._most_in_step, self._in_step = max(self._most_in_step, self._in_step), 0
        self._had_switched, self._has_switched = self._has_switched, False

    def _is_evaluation(self, this: _Pass, has_no_grad: bool, is_over: bool) -> bool:
        if not this.unused:
            return False
        if has_no_grad and (self._in_eval_mode or this.unused > 1):
            return True
        is_far_ahead = self.recorder is not None and this.unused > self._most_in_step + _MOST_AHEAD
        computes = this.loading_micros < _ONLY_LOADING * (self._loaded_micros - this.since_micros)
        return (is_over or is_far_ahead) and (computes or bool(self._in_eval_mode))

    def _start_evaluation(self, micros: int, drops_loads: bool = True) -> None:
        if self._is_evaluating:
            return
        self._is_evaluating = True
        if drops_loads:
            self._held.clear()
        if self._in_eval_mode:
            micros = min(micros, self._eval_mode_micros)
        began = self._next_edge(micros)
        if self.recorder:
            self.recorder.record_custom_badput_event_start_time(began, EVAL)

    def _next_edge(self, micros: int) -> datetime:
        # An evaluation's start and end must not fall in one millisecond.
        self._edge_micros = max(micros, self._edge_micros + MILLISECOND)
        return as_time(self._edge_micros)
