"""What any part of a trainer needs to make an event."""

import os
import socket
import time

from goodstream.common.formatting import cut_name
from goodstream.protos.events_pb2 import EventBatch

Event = EventBatch.Event
Kind = EventBatch.Event.Kind

# Only the first rank publishes the other kinds.
FROM_ANY_RANK = frozenset({Event.FAILURE, Event.RANK_TIMES})

# In microseconds. Events of one millisecond have no order.
MILLISECOND = 1_000


def now_micros() -> int:
    return time.time_ns() // 1000


def this_host() -> str:
    """As Slurm names it, so that its failures and its hours add up under one name."""
    return cut_name(os.environ.get("SLURMD_NODENAME") or socket.gethostname())
