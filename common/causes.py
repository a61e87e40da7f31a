"""The causes of badput: one table for the accounting, the pages and the publisher.

It stands beside the schemas because the publisher, which may not import the accounting, needs it.
"""

from enum import StrEnum
from typing import Self

from goodstream.protos.events_pb2 import EventBatch

Event = EventBatch.Event

# The custom event that an evaluation is, whichever adapter or reader saw it.
EVAL = "eval"


class Cause(StrEnum):
    """Where two causes overlap, the earlier row wins.

    A cause's value is stored and published. All but STALL and DIVERGED are Google's library's.

    Attributes:
        words: its name in tables and pages.
        colour: its colour in charts.
        start: the kind of event that opens a span of it. None if the rules infer it.
        end: the kind that closes the span. None if the start says how long it took.
    """

    words: str
    colour: str
    start: Event.Kind | None
    end: Event.Kind | None

    def __new__(
        cls,
        value: str,
        words: str,
        colour: str,
        start: Event.Kind | None = None,
        end: Event.Kind | None = None,
    ) -> Self:
        cause = str.__new__(cls, value)
        cause._value_ = value
        cause.words, cause.colour, cause.start, cause.end = words, colour, start, end
        return cause

    # The formatter would give each field a line of its own.
    # fmt: off
    ELASTIC_REINITIALIZATION = (
        "ELASTIC_REINITIALIZATION", "Reinitializing slices", "#cdbb4a",
        Event.ELASTIC_REINIT_START, Event.ELASTIC_REINIT_END)
    # The event's name tells the two kinds of wait apart.
    ELASTIC_SCALE_UP = (
        "ELASTIC_SCALE_UP", "Scaling up", "#9aa820")
    ELASTIC_SLICE_DOWN = (
        "ELASTIC_SLICE_DOWN", "Waiting for a lost slice", "#e8764f",
        Event.ELASTIC_WAIT_START, Event.ELASTIC_WAIT_END)
    RESTORE = (
        "UNPRODUCTIVE_CHECKPOINT_RESTORE_TIME", "Restoring checkpoints", "#58bfe6",
        Event.CHECKPOINT_RESTORE)
    SAVE = (
        "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME", "Saving checkpoints", "#2f7ed8",
        Event.CHECKPOINT_SAVE)
    CUSTOM = (
        "CUSTOM_BADPUT_EVENTS", "Custom events", "#13998a",
        Event.CUSTOM_START, Event.CUSTOM_END)
    TPU_INITIALIZATION = (
        "TPU_INITIALIZATION", "Accelerator start-up", "#6470b8",
        Event.TPU_INIT_START, Event.TPU_INIT_END)
    TRAINING_PREP = (
        "TRAINING_PREP", "Training preparation", "#b79be0",
        Event.TRAINING_PREP_START, Event.TRAINING_PREP_END)
    DATA_LOADING_SYNC = (
        "DATA_LOADING_SYNC", "Waiting for data", "#a8703a",
        Event.DATA_LOADING_START, Event.DATA_LOADING_END)
    PROGRAM_STARTUP = (
        "PROGRAM_STARTUP", "Compilation", "#8f54d1",
        Event.COMPILATION)
    STALL = (
        "STALL", "Stalls", "#e0569f")
    DIVERGED = (
        "DIVERGED", "Diverged", "#5c2a3d")
    WASTED_PROGRESS = (
        "WASTED_PROGRESS_FROM_DISRUPTION", "Wasted steps", "#f5a000")
    RECOVERY = (
        "INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION", "Outage", "#c9302c")
    OTHER = (
        "OTHER", "Other", "#8b96a1")
    # fmt: on


START_BY_END = {cause.end: cause.start for cause in Cause if cause.start and cause.end}
