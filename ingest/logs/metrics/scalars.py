"""One attempt's events, from the named numbers that its trainer logged to TensorBoard or the like.

Any of them may count something other than training steps, so one is chosen and followed. Until
then they are held. A few, which are called marks here, are known to have the training step. They
stand in for the chosen one where it is rare or has ended.
"""

import math
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from goodstream.accounting.events.compact import Event
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.metrics import tags
from goodstream.ingest.logs.metrics.figures import Figures
from goodstream.protos.limits import MAX_SPAN_SECONDS, MAX_STEP

# The first scalar to be written at so many rising steps is the one that is followed.
_POINTS_TO_CHOOSE = 3
_POINTS_OF_A_LAST_RESORT = 10
_MAX_TAGS = 10_000
_STEPS_TO_FIND_A_LOSS = 1_000
# The settings that have the target, each with the number of its trainer's first step.
_TARGETS = {"train_iters": 1, "steps": 0}
# Those that have the size of a step, with the names that step_sizes.py lists.
_SIZES = {
    "world_size": "chips",
    "seq_length": "length",
    "max_target_length": "length",
    "global_batch_size_to_train_on": "batch",
}
_SIZE_VARIES = {"decoder_seq_length", "variable_seq_lengths", "enable_rampup_batch_size"}
_LIGHTNINGS = re.compile(r"hp_metric$|lr-")


class _Point(NamedTuple):
    """By then, so many steps were done."""

    time_ms: int
    step: int


class Scalars:
    """Attributes:

    is_training: it has shown that a trainer wrote it, though perhaps no step yet.
    is_other: it has shown that it may be an evaluation's, or another tool's.
    is_lightning: then steps are numbered from zero.
    """

    def __init__(self, events: AttemptEvents, opened_ms: int) -> None:
        self.events, self.opened_ms = events, opened_ms
        self.is_training = self.is_other = self.is_lightning = self.is_following = False
        self._figures = Figures(events)
        self._tag: str | None = None
        # The usual steps from one point to the next, and whether those are the chosen scalar's.
        self._stride, self._is_tag_even = 0, False
        # The newest point, if it came too soon after the last. It counts if no other follows.
        self._spare: _Point | None = None
        self._is_hugging_face = self._counts_tokens = False
        self._training_seconds: float | None = None
        # Hugging Face's settings: at the multiples of which steps it logs, and saves.
        self._logs_every = self._saves_every = 0
        self._begin_ms: int | None = None
        # Until one is chosen: each scalar's rising steps, and all that is to be taken then.
        self._points: dict[str, list[_Point]] = defaultdict(list)
        self._marks: list[_Point] = []
        self._held: deque[tuple[int, int, str, float]] = deque(maxlen=_MAX_TAGS)
        # A step, and where the pauses that are known to have followed it begin.
        self._paused = _Point(0, -1)

    @property
    def is_used(self) -> bool:
        """It is an attempt, or will be one."""
        return self.is_training or self.events.start_ms is not None

    @property
    def wanted_tags(self) -> frozenset[str] | None:
        """Once it is known that no others matter, besides evaluations' lengths."""
        events = self.events
        # A loss may be written less often than the steps are, or not while steps are skipped.
        has_waited = (events.last_step or 0) - events.first_logged > _STEPS_TO_FIND_A_LOSS
        if not (self.is_following and (self._figures.has_loss or has_waited)):
            return None
        mark = tags.LIGHTNING_EPOCH if self.is_lightning else None
        return tags.LENGTHS.union(
            filter(None, [self._tag, mark, tags.MEAN_LOSS]), self._figures.wanted_tags
        )

    @property
    def tag_of_every_step(self) -> str | None:
        return self._tag if self._is_tag_even and self._stride == 1 else None

    def set_hugging_face(self, settings: Mapping[str, object], begin_ms: int | None = None) -> None:
        """With its training arguments, and the time at which training began."""

        def interval(action: str) -> int:
            is_by_steps = settings.get(f"{action}_strategy") == "steps"
            return as_count(settings.get(f"{action}_steps")) if is_by_steps else 0

        self.is_training = self._is_hugging_face = True
        self._logs_every, self._saves_every = interval("logging"), interval("save")
        self._begin_ms = begin_ms or self._begin_ms
        self.events.set_target(as_count(settings.get("max_steps")))

    def take_setting(self, name: str, text: str) -> None:
        """One of Megatron's or MaxText's settings."""
        if name in _TARGETS and text.isdecimal():
            self.is_training = True
            self.events.set_target(int(text))
            self.events.first_step = _TARGETS[name]
        elif name in _SIZES:
            self.events.note_size({_SIZES[name]: text})
        elif name in _SIZE_VARIES and text not in ("False", "None"):
            self.events.note_size({"varies": text})

    def take(self, time_ms: int, step: int, tag: str, number: float | None) -> None:
        """`number` is None if the value is something else, such as a histogram."""
        if not self.is_following and _LIGHTNINGS.match(tag):
            self.is_lightning = True
        # Its learning rate is that of the step that is about to begin.
        if self.is_lightning and not tag.startswith("lr-"):
            step = min(step + 1, MAX_STEP)
        self._counts_tokens |= tag == tags.TOKENS_SO_FAR
        if self._counts_tokens and tag == tags.TRAINING_SECONDS:
            self._training_seconds = number
            return
        if self._training_seconds is not None and tag == tags.MEAN_LOSS:
            tag, number = tags.TRAINING_SECONDS, self._training_seconds
        if self.is_following:
            self._follow(time_ms, step, tag, number)
        else:
            self._consider(time_ms, step, tag, number)

    def close(self) -> None:
        """No more points are coming."""
        if not self.is_following:
            tag = self._best_tag()
            points = self._points[tag] if tag else []
            # One point may be an evaluation's, or a summary's.
            is_telling = bool(tag and points[-1].step > 0 and not tags.is_last_resort(tag))
            least_marks = 1 if self._is_hugging_face else 2
            if is_telling or len(points) > 1 or len(self._marks) >= least_marks:
                self._choose(tag)
        if self.is_training:
            self.start()
        self._give_spare()
        self.events.close()

    def start(self) -> None:
        if self.events.start_ms is None:
            self.events.start(self.opened_ms)

    def succeed(self, time_ms: int) -> None:
        """Its process has ended without an error, though perhaps well before its target."""
        events = self.events
        last = events.last_step or 0
        if last + self._stride < events.target:
            events.end(time_ms, Event.STOPPED_SHORT)
        else:
            is_from_zero = self.is_following and events.first_logged == 0 and self._stride == 1
            if not is_from_zero:
                events.take_back_entry()
            events.finish(time_ms, last + is_from_zero)

    def end_if_at_target(self) -> None:
        events = self.events
        if not events.has_ended and events.has_reached_target:
            events.end(events.last_step_ms, Event.SUCCEEDED)

    def _consider(self, time_ms: int, step: int, tag: str, number: float | None) -> None:
        if mark := self._mark(time_ms, step, tag, number):
            _add_if_higher(self._marks, mark)
        if tags.is_of_others(tag):
            self.is_other = True
        elif tags.may_count_steps(tag) and len(self._points) < _MAX_TAGS:
            # At step 0 it may be a setting, or a summary.
            self.is_training |= step > 0 and not tags.is_last_resort(tag)
            _add_if_higher(self._points[tag], _Point(time_ms, step))
        if number is not None and (mark or tag in tags.LENGTHS or self._figures.wants(tag)):
            self._held.append((time_ms, step, tag, number))

        enough = _POINTS_OF_A_LAST_RESORT if tags.is_last_resort(tag) else _POINTS_TO_CHOOSE
        if tag == tags.TRAINING_SECONDS:
            if self._begin_ms is None and number and 0 < number * 1000 < time_ms:
                self._begin_ms = time_ms - round(number * 1000)
            self._is_hugging_face = True
            self._choose(None)
        elif len(self._marks) >= _POINTS_TO_CHOOSE:
            self._choose(self._best_tag())
        elif len(self._points.get(tag, ())) >= enough:
            self._choose(tag)

    def _mark(self, time_ms: int, step: int, tag: str, number: float | None) -> _Point | None:
        """If it is a scalar that its trainer is known to write with the training step."""
        if tags.is_eval_seconds(tag):
            return _Point(time_ms - _length_ms(number), step)
        is_mark = (
            tag == tags.TRAINING_SECONDS
            or (tag == tags.HUGGING_FACE_LOSS and self._is_hugging_face)
            or (tag == tags.LIGHTNING_EPOCH and self.is_lightning)
        )
        return _Point(time_ms, step) if is_mark else None

    def _best_tag(self) -> str | None:
        """A last resort is none beside marks."""
        usable = [tag for tag in self._points if not tags.is_last_resort(tag)]
        usable = usable or ([] if self._marks else list(self._points))
        return max(usable, key=lambda tag: len(self._points[tag]), default=None)

    def _choose(self, tag: str | None) -> None:
        self._tag = tags.HUGGING_FACE_LOSS if self._is_hugging_face and self._marks else tag
        own = self._points.get(self._tag or "", [])
        self.is_following = True
        self.start()
        self._begin(own)
        # A stable sort keeps a step before the figures of that step.
        values = [*((*point, self._tag or "", None) for point in own), *self._held]
        for value in sorted(values, key=lambda value: value[0]):
            self._follow(*value)
        self._points.clear()
        self._held.clear()

    def _begin(self, own: list[_Point]) -> None:
        """Works out from which step it began, and when. `own` has the chosen scalar's points."""
        first = min([*own, *self._marks], key=lambda point: (point.step, point.time_ms))
        logged = {point.step for point in own} | {
            step for _, step, tag, _ in self._held if tag == tags.TRAINING_SECONDS
        }
        # Either kind of point comes at even intervals, but both together do not.
        self._is_tag_even = len(own) > 1
        even = (
            own if self._is_tag_even else [mark for mark in self._marks if mark.step not in logged]
        )
        if len(even) > 1:
            self._stride = even[1].step - even[0].step
            resumed = max(min(even[0].step - self._stride, first.step), 0)
        else:
            resumed = 0 if self._is_hugging_face or self.is_lightning else first.step
        step_ms = self._step_ms(own if self._is_tag_even else self._marks)
        earliest_ms = max(self._begin_ms or 0, self.opened_ms)

        if first.step and self._logs_every:
            last_logged = (first.step - 1) // self._logs_every * self._logs_every
            resumed = last_logged if self._saves_every else max(resumed, last_logged)
        if every := self._saves_every:
            # It was a checkpoint's step, and the one that best fits the time to its first point.
            fitting = first.step - (first.time_ms - earliest_ms) / step_ms if step_ms else 0
            saved = max(round(fitting / every), math.ceil(resumed / every))
            resumed = max(min(saved, (first.step - 1) // every) * every, resumed)

        self.events.resumed = resumed
        if self._begin_ms is None and (step_ms or not self._is_hugging_face):
            earliest_ms = max(first.time_ms - round(step_ms * (first.step - resumed)), earliest_ms)
        self.events.begin(min(earliest_ms, first.time_ms))

    def _step_ms(self, points: list[_Point]) -> float:
        """The quickest pace between two points, since others may have pauses. Zero if unknown."""
        pauses = [
            (time_ms, _length_ms(number))
            for time_ms, _, tag, number in self._held
            if tags.is_eval_seconds(tag)
        ]
        paces = []
        for (since_ms, since), (until_ms, until) in pairwise(points):
            paused_ms = sum(length for end_ms, length in pauses if since_ms < end_ms <= until_ms)
            paces.append(max(until_ms - since_ms - paused_ms, 0) / (until - since))
        return min(paces, default=0)

    def _follow(self, time_ms: int, step: int, tag: str, number: float | None) -> None:
        events = self.events
        if events.has_ended:
            return
        is_chosen, last = tag == self._tag, events.last_step
        point = _Point(time_ms, step) if is_chosen else self._mark(time_ms, step, tag, number)
        if point:
            is_due = last is None or step >= last + max(self._stride, 1)
            if is_due or (is_chosen and (self._is_tag_even or step < (last or 0))):
                self._spare = None
                events.step(max(point.time_ms, self.opened_ms), step)
            elif step > (self._spare.step if self._spare else last or 0):
                self._spare = point

        if number is None:
            return
        if tag == tags.TRAINING_SECONDS:
            self._give_spare()
            events.take_back_entry()
            events.finish(time_ms, events.last_step or 0)
        elif tag in tags.LENGTHS or tags.is_eval_seconds(tag):
            self._pause(time_ms, step, tag, _length_ms(number))
        else:
            self._figures.take(time_ms, step, tag, number)

    def _give_spare(self) -> None:
        if self._spare:
            self.events.step(*self._spare)
            self._spare = None

    def _pause(self, time_ms: int, step: int, tag: str, length_ms: int) -> None:
        """An evaluation or a save. verl tells of both at once, when both are over."""
        is_second = tag in tags.LENGTHS and step == self._paused.step
        end_ms = self._paused.time_ms if is_second else time_ms
        start_ms = max(end_ms - length_ms, self.opened_ms)
        self._paused = _Point(start_ms, step)
        if start_ms >= end_ms:
            return
        if tag == tags.SAVE_SECONDS:
            self.events.save(start_ms, end_ms)
        else:
            self.events.evaluate(start_ms, end_ms)


def as_count(value: object) -> int:
    """A setting that is a number of steps or chips. Zero if it is anything else."""
    return int(value) if isinstance(value, int | float) and 1 <= value <= MAX_STEP else 0


def _length_ms(seconds: float | None) -> int:
    return round(seconds * 1000) if seconds and 0 < seconds <= MAX_SPAN_SECONDS else 0


def _add_if_higher(points: list[_Point], point: _Point) -> None:
    if not points or point.step > points[-1].step:
        points.append(point)
