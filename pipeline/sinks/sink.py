"""What the outbox needs from a sink."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import Report
from goodstream.protos.suite_pb2 import SuiteSnapshot

# After this long a sink hands back what is left, so that a slow one cannot hold up the ticks.
MAX_DELIVERY_SECONDS = 5


@dataclass
class Delivery:
    """The outcome of one delivery.

    Attributes:
        left: The items to offer again.
        memory: What the sink wants back at its next delivery.
        failure: Why the outbox should back off, if it should.
        pause_seconds: How long the next delivery can wait, if that is longer than usual.
    """

    left: list[bytes] = field(default_factory=list)
    memory: bytes = b""
    failure: str | None = None
    pause_seconds: float = 0
    written: int = 0
    dropped: int = 0


class Sink(Protocol):
    @property
    def name(self) -> str:
        """For logs and counters."""

    @property
    def lasting(self) -> bool:
        """Whether a drain should fail rather than end with items unwritten."""

    def pack(self, element: Any) -> tuple[str, bytes] | None:
        """The element's key and its item, or None to skip it. One shard gets all of a key."""

    def deliver(self, items: list[bytes], memory: bytes, failures: int) -> Delivery:
        """Writes what it can, in any order given.

        `failures` counts failed deliveries in a row, since the last that wrote something.
        """


def snapshot_in(result: Report) -> JobSnapshot | SuiteSnapshot | Health:
    if result.HasField("job"):
        return result.job
    return result.suite if result.HasField("suite") else result.health
