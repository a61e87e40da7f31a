"""What a job is doing at present. The strings are published."""

from enum import StrEnum


class State(StrEnum):
    STARTING = "starting"
    TRAINING = "training"
    STALLED = "stalled"
    DOWN = "down"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


# Its process lives.
RUNNING = frozenset({State.STARTING, State.TRAINING, State.STALLED})
# Neither making progress nor done: the job needs a person.
HALTED = frozenset({State.STALLED, State.DOWN, State.FAILED})
# Its clock has stopped, and nothing waits for it.
OVER = frozenset({State.FINISHED, State.CANCELLED})
