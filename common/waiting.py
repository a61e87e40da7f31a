"""Waiting for an event that a signal's handler sets."""

import time
from threading import Event


def pause_until(due: float, stop: Event) -> None:
    """By the monotonic clock. `stop.wait` would hold a lock that the handler needs."""
    while not stop.is_set() and time.monotonic() < due:
        time.sleep(0.1)
