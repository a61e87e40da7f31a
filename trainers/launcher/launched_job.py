"""One job as the launcher publishes it: the trainer's events between its own start and end."""

import copy
import math
import time

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.config import GoodputConfig, job_settings
from goodstream.trainers.delivery.publisher import Publisher, now_micros
from goodstream.trainers.delivery.spool import open_spool
from goodstream.trainers.job import this_process

Event = EventBatch.Event

# The launcher's preparation lasts until the trainer does one of these.
_AFTER_PREPARATION = {Event.COMPILATION, Event.DATA_LOADING_START, Event.STEP_START}
# These have a step and nothing else, so they can wait as tuples.
_PLAIN = {
    Event.STEP_START,
    Event.STEP_DONE,
    Event.STEP_DISPATCHED,
    Event.DATA_LOADING_START,
    Event.DATA_LOADING_END,
}
_URGENT = {Event.JOB_START, Event.JOB_END, Event.PREEMPTION}
_LAST_WORDS = {Event.FAILURE, Event.JOB_END}


class LaunchedJob:
    """Used from one thread.

    Attributes:
        may_publish: None holds the events, and False discards all but failures.
        outcome: that of the newest attempt, or None while it runs.
        silent_since: when the trainer last did anything, by the monotonic clock. Infinite once
            it is known where it has been since.
    """

    def __init__(
        self, name: str, config: GoodputConfig, start_id: int, may_publish: bool | None
    ) -> None:
        self.may_publish = may_publish
        self.outcome: Event.Outcome | None = None
        self.has_stepped = False
        self.trainer_pid = 0
        self.silent_since = math.inf
        self._own_settings = self._settings = job_settings(config)
        self.publisher = Publisher(
            name,
            config.goodput_destination,
            self._settings,
            lambda: self.may_publish,
            spool=open_spool(config.goodput_spool_dir, config.goodput_destination),
        )
        self.publisher.start_id = start_id
        self._stands_for_trainer = False
        self._is_preparing = False

    def start_with_launcher(self, time_micros: int) -> None:
        """This start stands for the first that a trainer records."""
        self._add(Event(kind=Event.JOB_START, time_micros=time_micros, process=this_process()))
        self._stands_for_trainer = True

    def prepare_since(self, time_micros: int) -> None:
        if not self._is_preparing:
            self._is_preparing = True
            self._add(Event(kind=Event.TRAINING_PREP_START, time_micros=time_micros))

    def take(self, event: Event) -> None:
        """An event of the trainer's."""
        if event.kind == Event.HEARTBEAT:
            return
        if event.kind == Event.SETTINGS:
            self._adopt(event.settings)
            return
        self.silent_since = math.inf if event.kind in _LAST_WORDS else time.monotonic()
        if event.kind == Event.FAILURE:
            self.publisher.add_failure(event)
        elif event.kind == Event.JOB_START and self._stands_for_trainer:
            self._stands_for_trainer = False
        elif event.kind == Event.TRAINING_PREP_START and self._is_preparing:
            # The trainer's own end will close the span.
            self._is_preparing = False
        else:
            if self._is_preparing and event.kind in _AFTER_PREPARATION:
                self._is_preparing = False
                self._add(Event(kind=Event.TRAINING_PREP_END, time_micros=event.time_micros))
            self._add(event)

    def note_preemption(self) -> None:
        if self.outcome is None:
            self._add(Event(kind=Event.PREEMPTION, time_micros=now_micros()))

    def end(self, outcome: Event.Outcome, time_micros: int) -> None:
        """Also after an end of the trainer's. The accounting keeps the worse of the two."""
        self._add(
            Event(
                kind=Event.JOB_END,
                time_micros=time_micros,
                outcome=outcome,
                target_steps=self._settings.target_steps,
            )
        )

    def change_settings(self, **changes: object) -> None:
        """To the launcher's own, and to those that it has of the trainer."""
        self._own_settings, self._settings = (
            _changed(each, changes) for each in (self._own_settings, self._settings)
        )
        self.publisher.change_settings(self._settings)

    def _adopt(self, settings: EventBatch.JobSettings) -> None:
        settings.skip_monitoring = self._own_settings.skip_monitoring
        settings.sends_at_once = self._own_settings.sends_at_once
        settings.skip_evidence |= self._own_settings.skip_evidence
        self._settings = settings
        self.publisher.change_settings(settings)

    def _add(self, event: Event) -> None:
        kind = event.kind
        if kind == Event.JOB_END:
            self.outcome = event.outcome
            self._is_preparing = self._stands_for_trainer = False
            self.silent_since = math.inf
            self.publisher.stop_heartbeat()
        self.publisher.add(kind, event.time_micros, event.step if kind in _PLAIN else event)
        if kind == Event.JOB_START:
            self.outcome = None
            self.publisher.start_heartbeat()
        # A job that is lost while it sets up must show how far it came.
        if kind in _URGENT or not self.has_stepped:
            self.publisher.hurry()
        self.has_stepped |= kind == Event.STEP_START


def _changed(
    settings: EventBatch.JobSettings, changes: dict[str, object]
) -> EventBatch.JobSettings:
    changed = copy.copy(settings)
    for name, value in changes.items():
        setattr(changed, name, value)
    return changed
