"""A fault of recording costs a warning and no more. Unlike `print`, these never raise."""

import logging

logger = logging.getLogger("goodstream")
_warned: set[str] = set()


def warn(message: str) -> None:
    logger.warning("goodstream: %s", message)


def warn_once(topic: str, message: str) -> None:
    """Once in this process. A job's sender has one that counts by job."""
    if topic not in _warned:
        _warned.add(topic)
        warn(message)
