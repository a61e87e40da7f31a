"""Work that goes on beside the pipeline."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread


@contextmanager
def in_background(work: Callable[[Event], None], stop: Event) -> Iterator[None]:
    """Runs `work(stop)` in a thread. Leaving sets `stop`, and waits for it."""
    thread = Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
