"""What the sliding-window transform needs from the state of one key."""

from typing import Protocol, TypeVar

from goodstream.accounting.options import AccountOptions
from goodstream.protos.events_pb2 import EventBatch

Snapshot_co = TypeVar("Snapshot_co", covariant=True)


class Account(Protocol[Snapshot_co]):
    """One job's or one flavor's history. Times are seconds since the Unix epoch."""

    def __init__(self, key: str, options: AccountOptions, stored: bytes | None = None) -> None:
        """Starts empty, or from what `dump` returned. Raises ValueError if that is unreadable."""

    def add(self, batch: EventBatch) -> None:
        """Takes in a decoded batch. Repeats and the order of batches change nothing."""

    def tick(self, as_of: float) -> Snapshot_co | None:
        """The figures as of that time, or None if nothing had happened by then."""

    def is_idle(self, as_of: float) -> bool:
        """After `tick`: whether ticks may stop until another batch arrives."""

    def dump(self) -> bytes:
        """The whole state, in a versioned format."""
