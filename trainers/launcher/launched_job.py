"""One job as the launcher publishes it: the trainer's events between its own start and end."""

import copy

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.config import GoodputConfig
from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.delivery.spool import open_spool
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.job_settings import job_settings

# The launcher's preparation lasts until the trainer does one of these.
_AFTER_PREPARATION = {Event.COMPILATION, Event.DATA_LOADING_START, Event.STEP_START}


class LaunchedJob:
    """Used from one thread.

    Attributes:
        may_publish: None holds the events, and False discards all but what any rank may send.
        outcome: that of the newest attempt, or None while it runs.
        connection, trainer_pid: those of the trainer that started that attempt.
        vanished_micros: when that trainer went without recording an end, or 0.
        ended_micros: when the newest attempt that has ended did so.
    """

    def __init__(
        self, name: str, config: GoodputConfig, start_id: int, may_publish: bool | None
    ) -> None:
        self.may_publish = may_publish
        self.outcome: Event.Outcome | None = None
        self.connection: object = None
        self.trainer_pid = self.vanished_micros = self.ended_micros = 0
        self.has_stepped = self._stands_for_trainer = self._is_preparing = False
        address = config.goodput_destination
        spool = open_spool(config.goodput_spool_dir, address)
        self.sender = Sender(name, address, job_settings(config), spool, lambda: self.may_publish)
        self.sender.start_id = start_id

    def start_with_launcher(self, time_micros: int) -> None:
        """This start stands for the first that a trainer records."""
        self.sender.start_job(time_micros)
        self._stands_for_trainer, self.outcome = True, None

    def prepare_since(self, time_micros: int) -> None:
        if not self._is_preparing and self.outcome is None:
            self._is_preparing = True
            self.sender.publish(Event(kind=Event.TRAINING_PREP_START, time_micros=time_micros))

    def on_event(self, event: Event) -> None:
        """An event of the trainer's."""
        kind = event.kind
        if kind == Event.HEARTBEAT:
            return
        if kind == Event.SETTINGS:
            self._adopt(event.settings)
            return
        if kind == Event.RANK_TIMES:
            self.sender.publish(event)
            return
        if kind == Event.JOB_START and self._stands_for_trainer:
            self._stands_for_trainer = False
        elif kind == Event.TRAINING_PREP_START and self._is_preparing:
            # The trainer's own end will close the span.
            self._is_preparing = False
        else:
            self._pass_on(event)

    def end(self, outcome: Event.Outcome, time_micros: int | None = None) -> None:
        """Also after an end of the trainer's. The accounting keeps the worse of the two."""
        self._note_end(outcome, time_micros or now_micros())
        self.sender.end_job(outcome, self.ended_micros)

    def change_settings(self, **changes: object) -> None:
        settings = copy.copy(self.sender.settings)
        for name, value in changes.items():
            setattr(settings, name, value)
        self.sender.change_settings(settings)

    def _pass_on(self, event: Event) -> None:
        if event.kind == Event.JOB_START:
            self.outcome = None
        elif event.kind == Event.JOB_END:
            self._note_end(event.outcome, event.time_micros)
        if self._is_preparing and event.kind in _AFTER_PREPARATION:
            self._is_preparing = False
            self.sender.add(Event.TRAINING_PREP_END, event.time_micros)
        self.sender.publish(event)
        if not self.has_stepped:
            # A job that is lost while it sets up must show how far it came.
            self.sender.hurry()
            self.has_stepped = event.kind == Event.STEP_START

    def _note_end(self, outcome: Event.Outcome, time_micros: int) -> None:
        self.outcome, self.ended_micros, self.vanished_micros = outcome, time_micros, 0
        self._is_preparing = self._stands_for_trainer = False

    def _adopt(self, settings: EventBatch.JobSettings) -> None:
        own = self.sender.settings
        settings.skip_monitoring, settings.sends_at_once = own.skip_monitoring, own.sends_at_once
        settings.skip_evidence |= own.skip_evidence
        self.sender.change_settings(settings)
