"""A progress bar for work that turns out to be long, if stderr is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes how much more has been done."""
    show_at = time.monotonic() + _QUIET_SECONDS
    is_wanted = sys.stderr.isatty()
    done = 0
    show: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal done, show
        done += amount
        if show is None and is_wanted and time.monotonic() >= show_at:
            show = stack.enter_context(_shown(description, total))
        if show:
            show(done)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _shown(description: str, total: int) -> Iterator[Callable[[int], None]]:
    # Importing it takes longer than reading most logs.
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(description, total=total or None)
        yield lambda done: progress.update(task, completed=done)
