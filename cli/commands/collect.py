"""`goodstream collect`"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Protocol

import typer

from goodstream.accounting.allocations.store import Allocation
from goodstream.cli.arguments import DESTINATION_VARIABLES, TIME_HELP
from goodstream.cli.errors import UsageError, require_extra, warn
from goodstream.cli.past import parse_period
from goodstream.ingest.reader import LogError
from goodstream.ingest.schedulers.outbox import Outbox
from goodstream.ingest.schedulers.poll_slurm import Cursor, SlurmPoll
from goodstream.trainers.delivery.destination import (
    Destination,
    DestinationError,
    check_address,
    check_writable,
    is_file,
    open_destination,
)

_FIRST_SINCE = "30d"
_SEND_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 60


class Scheduler(StrEnum):
    SLURM = "slurm"
    KUBERNETES = "kubernetes"


class _Source(Protocol):
    since: int

    def poll(self) -> Iterator[list[Allocation]]: ...


def collect(
    scheduler: Annotated[Scheduler, typer.Argument(metavar="slurm|kubernetes")],
    destination: Annotated[
        str,
        typer.Option(
            metavar="D",
            envvar=DESTINATION_VARIABLES,
            help="projects/P/topics/T, a file, or a folder that ends in a slash.",
        ),
    ],
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help=TIME_HELP,
            show_default=f"where it left off, at first {_FIRST_SINCE}",
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Send what there is now, and exit.")] = False,
    interval: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=1,
            max=3_600,
            help="Between two sendings.",
            show_default="60 for Slurm, 5 for Kubernetes",
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(help="Of Kubernetes.", show_default="all of them")
    ] = None,
) -> None:
    """Publish a scheduler's record of every job, until Ctrl-C. It is safe to repeat."""
    try:
        address = check_address(destination)
        is_new = is_file(address) and not _has_content(Path(address).expanduser())
        check_writable(address)
    except (OSError, ValueError, DestinationError) as error:
        raise UsageError(f"--destination: {error}") from None
    first = int(parse_period(since or _FIRST_SINCE, None).since)
    source: _Source
    if scheduler == Scheduler.SLURM:
        if namespace:
            raise UsageError("--namespace is for Kubernetes")
        cursor = Cursor(os.path.realpath(address) if is_file(address) else address, warn)
        # A file that is new lacks what was sent before.
        left_off = 0 if since or is_new else cursor.read()
        source, pause = SlurmPoll(left_off or first, warn), interval or 60
    else:
        require_extra("kubernetes")
        from goodstream.ingest.schedulers.watch_pods import PodWatch

        # A listing has only what the cluster still has, so there is no place to remember.
        cursor = None
        source, pause = PodWatch(namespace, first if since else 0, interval or 5, warn), 0
    outbox = Outbox()
    with closing(open_destination(address)) as opened:
        try:
            if once:
                count = _round(source, outbox, opened, cursor)
                print(f"Published {count:,} of the scheduler's records.")
            else:
                _keep_collecting(source, outbox, opened, cursor, pause)
        except DestinationError as error:
            raise UsageError(
                f"{error}. Some records may have arrived; it is safe to repeat"
            ) from None


def _has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size > 0


def _round(source: _Source, outbox: Outbox, destination: Destination, cursor: Cursor | None) -> int:
    count = 0
    for found in source.poll():
        outbox.offer(found)
        count += outbox.send(lambda batch: destination.send(batch, _SEND_SECONDS))
    if cursor:
        cursor.write(source.since)
    return count


def _keep_collecting(
    source: _Source, outbox: Outbox, destination: Destination, cursor: Cursor | None, pause: int
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Collecting until Ctrl-C.", file=sys.stderr)
    failures = 0
    with suppress(KeyboardInterrupt):
        while True:
            try:
                _round(source, outbox, destination, cursor)
                failures = 0
            except (LogError, DestinationError) as error:
                warn(f"{error}; trying again")
                failures += 1
            time.sleep(max(pause, min(2**failures - 1, _LONGEST_PAUSE_SECONDS)))
    outbox.send(lambda batch: destination.send(batch, _SEND_SECONDS))
