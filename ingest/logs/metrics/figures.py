"""The loss and the size of a step, from an attempt's scalars."""

import math

from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.metrics import tags
from goodstream.ingest.logs.metrics.tags import (
    BATCH_SIZE,
    GRAD_NORM,
    STEP_SECONDS,
    TFLOPS,
    TOKENS_SO_FAR,
)

_TAGS = frozenset({BATCH_SIZE, TFLOPS, STEP_SECONDS, TOKENS_SO_FAR, GRAD_NORM})


class Figures:
    def __init__(self, events: AttemptEvents) -> None:
        self._events = events
        # The first scalar to be named like one.
        self._loss_tag: str | None = None
        self._has_grad_norm = False
        self._zero_loss_step: int | None = None
        self._batch_size = self._tokens = 0.0
        # The newest step and value of each of the two scalars that give the FLOPs.
        self._speeds: dict[str, tuple[int, float]] = {}
        self._tokens_step = 0
        self._has_flops = False

    @property
    def has_loss(self) -> bool:
        return self._loss_tag is not None

    @property
    def wanted_tags(self) -> set[str]:
        unwanted = {TFLOPS, STEP_SECONDS} if self._has_flops else set()
        return {*filter(None, [self._loss_tag]), *_TAGS} - unwanted

    def wants(self, tag: str) -> bool:
        if self._loss_tag is None and tags.is_loss(tag):
            self._loss_tag = tag
        self._has_grad_norm |= tag == GRAD_NORM
        return tag == self._loss_tag or tag in _TAGS

    def take(self, time_ms: int, step: int, tag: str, number: float) -> None:
        events = self._events
        if not self.wants(tag) or events.last_step is None:
            return
        if tag == self._loss_tag:
            if number == 0 and self._has_grad_norm:
                self._zero_loss_step = step
            else:
                events.note_loss(time_ms, step, math.isfinite(number))
        elif tag == GRAD_NORM and step == self._zero_loss_step:
            events.note_loss(time_ms, step, math.isfinite(number))
        elif tag == BATCH_SIZE and number != self._batch_size:
            self._batch_size = number
            events.note_size({"batch": f"{number:.0f}"}, time_ms, step)
        elif tag in (TFLOPS, STEP_SECONDS) and not self._has_flops:
            self._speeds[tag] = step, number
            self._has_flops = [each for each, _ in self._speeds.values()] == [step, step]
            if self._has_flops:
                tflops, seconds = (f"{self._speeds[each][1]:f}" for each in (TFLOPS, STEP_SECONDS))
                events.note_size({"tflops": tflops, "seconds": seconds}, time_ms, step)
        elif tag == TOKENS_SO_FAR and step > self._tokens_step and 0 <= number < math.inf:
            per_step = (number - self._tokens) / (step - self._tokens_step)
            self._tokens, self._tokens_step = number, step
            if events.count_tokens(per_step, time_ms, step):
                events.note_size({}, time_ms, step)
