"""`goodstream close`"""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from goodstream.accounting.states import OVER, RUNNING
from goodstream.cli.arguments import DESTINATION_VARIABLES
from goodstream.cli.errors import UsageError, blaming, warn
from goodstream.cli.logs import LogFlags
from goodstream.cli.past import open_past
from goodstream.common.formatting import printable
from goodstream.common.validate import check_job_name
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.bucket import BUCKET_VARIABLE
from goodstream.trainers.delivery.destination import (
    DestinationError,
    check_address,
    is_file,
    open_destination,
)

_SEND_SECONDS = 30


def close(
    job: Annotated[str, typer.Argument(metavar="JOB")],
    destination: Annotated[
        str,
        typer.Option(
            metavar="D", envvar=DESTINATION_VARIABLES, help="The job's topic or event file."
        ),
    ],
    bucket: Annotated[
        str | None,
        typer.Option(metavar="B", envvar=BUCKET_VARIABLE, help="Where to look the job up."),
    ] = None,
) -> None:
    """End a job that will not return. Its clock stops at its last sign of life."""
    with blaming("JOB"):
        job = check_job_name(job)
    with blaming("--destination"):
        address = check_address(destination)
    snapshot = _look_up(job, address, bucket)
    if snapshot and snapshot.state in OVER:
        print(f"{printable(job)}: already {snapshot.state}")
        return
    # The trainer's clock may be ahead of this machine's.
    seconds = max(time.time(), snapshot.last_event_at + 1 if snapshot else 0)
    event = EventBatch.Event(kind=EventBatch.Event.CLOSE, time_micros=round(seconds * 1e6))
    try:
        with closing(open_destination(address)) as opened:
            opened.send(EventBatch(job=job, events=[event]), _SEND_SECONDS)
    except DestinationError as error:
        raise UsageError(str(error)) from None
    if snapshot and snapshot.state in RUNNING:
        warn(f"{job} was still {snapshot.state}. This stops no process, and a step reopens it")
    print(f"{printable(job)}: closed")


def _look_up(job: str, address: str, bucket: str | None) -> JobSnapshot | None:
    """A mistyped name would otherwise close nothing, and say nothing."""
    paths = [Path(address).expanduser()] if is_file(address) else None
    if not (paths or bucket):
        warn("without --bucket, nothing shows whether there is such a job")
        return None
    with open_past(paths, None if paths else bucket, LogFlags()) as past:
        found = past.newest(job)
    if not found:
        raise UsageError(f"{address if paths else bucket} has no job named {job!r}")
    return found[0]
