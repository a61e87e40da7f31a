"""`goodstream publish`"""

import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from stat import S_ISREG
from threading import Event
from typing import Annotated

import typer
from pydantic import TypeAdapter

from goodstream.accounting.events.gathered import JobEvent, JobEvents, gather
from goodstream.cli import streaming
from goodstream.cli.arguments import DESTINATION_VARIABLES
from goodstream.cli.errors import BAD_INPUT, UsageError, warn
from goodstream.cli.logs import (
    LOGS_HELP,
    Chips,
    JobName,
    Labels,
    LogFlags,
    Pattern,
    Timezone,
    all_events,
    open_logs,
)
from goodstream.cli.views.progress import progress_bar
from goodstream.common.formatting import format_duration, format_time, printable
from goodstream.common.waiting import pause_until
from goodstream.ingest.batches import allocation_batches, batches_of
from goodstream.ingest.decode import MAX_AHEAD_SECONDS
from goodstream.ingest.logs.collection import Logs
from goodstream.ingest.logs.sources import TextOptions
from goodstream.ingest.logs.text.zones import ZoneNeeded
from goodstream.ingest.reader import Notes
from goodstream.protos.limits import MAX_EVENT_AGE_SECONDS
from goodstream.trainers.config import variable_value
from goodstream.trainers.delivery import destination as destinations
from goodstream.trainers.delivery import spool
from goodstream.trainers.delivery.destination import Destination, DestinationError

_POLL_SECONDS = 2
_SEND_SECONDS = 30
# So that an event which is in time when it is checked still is when it arrives.
_MAX_AGE_SECONDS = MAX_EVENT_AGE_SECONDS - 3_600


def publish(
    destination: Annotated[
        str,
        typer.Option(
            metavar="D",
            envvar=DESTINATION_VARIABLES,
            help="projects/P/topics/T, or a file.",
        ),
    ],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help=LOGS_HELP, show_default="the spool"),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep reading growing and new files, until Ctrl-C.")
    ] = False,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    chips: Chips = None,
    labels: Labels = None,
) -> None:
    """Send the events of logs, or of the spool, to the topic or a file. It is safe to repeat."""
    flags = LogFlags(job, timezone, pattern, chips, labels)
    if not paths and (follow or any(flags)):
        raise UsageError("--follow, --job, --timezone, --pattern, --chips and --label need a PATH")
    logs = open_logs(paths, flags) if paths else None
    address = _checked_address(destination, logs)
    if logs:
        _leave_out_foreign_spool_files(logs, address)
    with closing(destinations.open_destination(address)) as opened:
        try:
            if logs is None:
                _publish_spool(address, opened)
            elif follow:
                _follow(logs, address, opened)
            else:
                _publish_once(logs, address, opened)
                for file in logs.files.values():
                    if spool.is_meant_for(file.path, address):
                        spool.remove_delivered(file.path, file.status)
        except DestinationError as error:
            raise UsageError(
                f"{error}. Some events may have arrived; it is safe to repeat"
            ) from None


def _checked_address(destination: str, logs: Logs | None) -> str:
    try:
        address = destinations.check_address(destination)
        file = Path(address).expanduser()
        paths = logs.paths if logs else []
        if destinations.is_file(address) and file.resolve() in map(Path.resolve, paths):
            raise ValueError(f"{address} is one of the logs")
        destinations.check_writable(address)
    except (ValueError, DestinationError) as error:
        raise UsageError(f"--destination: {error}") from None
    if logs and destinations.is_file(address):
        logs.leave_out(file)
    return address


def _leave_out_foreign_spool_files(logs: Logs, address: str) -> None:
    """Naming one sends it all the same, which is the remedy for a mistyped topic."""
    for file in logs.files.values():
        if spool.is_spool_file(file.path) and not spool.is_meant_for(file.path, address):
            if file.is_named:
                warn(f"{file.path} was meant for another destination, so it stays in the spool")
            else:
                warn(f"left out {file.path}, which is meant for another destination")
                logs.leave_out(file.path)


def _publish_spool(address: str, destination: Destination) -> None:
    opened = spool.open_spool(variable_value("goodput_spool_dir"), address)
    if opened is None:
        raise UsageError("the spool is off, so give a PATH")
    paths, is_whole = opened.waiting(warn), True
    for path in paths:
        try:
            batches = spool.deliver(path, lambda batch: destination.send(batch, _SEND_SECONDS))
        except spool.SpoolError as error:
            warn(str(error))
            is_whole = False
            continue
        if batches:
            count = sum(len(batch.events) for batch in batches)
            print(f"{printable(batches[0].job)}: published {count:,} events")
        elif path.exists():
            print(f"Another process is sending {path}.")
    if not paths:
        print(f"No events wait for {address} in {opened.folder}.")
    if not is_whole:
        raise typer.Exit(BAD_INPUT)


def _publish_once(logs: Logs, address: str, destination: Destination) -> None:
    jobs = _to_publish(all_events(logs))
    logs.zones.check_scheduler("nothing would show that once they are published")
    for job, events in jobs.items():
        if not destinations.is_file(address) and (problem := _too_old(job, events)):
            raise UsageError(f"{problem}. Nothing was sent")
        if problem := _misdated(job, events, logs, address):
            raise UsageError(f"{problem}. Nothing was sent")
    with progress_bar("Sending", sum(events.size for events in jobs.values())) as advance:
        for job, events in jobs.items():
            for batch in batches_of(job, events):
                destination.send(batch, _SEND_SECONDS)
                advance(len(batch.events))
    for job, events in jobs.items():
        print(f"{printable(job)}: published {events.size:,} events")
    count = 0
    for batch in allocation_batches(logs.allocations):
        destination.send(batch, _SEND_SECONDS)
        count += len(batch.allocations)
    if count:
        print(f"Published {count:,} of the scheduler's records.")


def _follow(logs: Logs, address: str, destination: Destination) -> None:
    for file in logs.files.values():
        if not S_ISREG(file.status.st_mode):
            raise UsageError(f"--follow: {file.path} is not a regular file")
    stop = streaming.stop_on_signals()
    print("Following the logs until Ctrl-C.", file=sys.stderr)
    seen: set[str] = set()

    def send(found: Iterable[JobEvent]) -> None:
        jobs = _to_publish(found)
        for job in sorted(jobs.keys() - seen):
            if problem := _misdated(job, jobs[job], logs, address):
                raise UsageError(f"{problem}. Nothing of it was sent")
            seen.add(job)
            print(f"{printable(job)}: publishing", flush=True)
        for job, events in jobs.items():
            _send_with_retries(job, events, destination, not destinations.is_file(address), stop)

    while True:
        is_last = stop.is_set()
        send(logs.follow(time.time()))
        if logs.allocations:
            logs.notes.warn_once(
                "--follow leaves out a scheduler's records: use `goodstream collect`"
            )
        for file, problem in logs.without_steps():
            logs.notes.warn_once(f"{file.path}: {problem or 'no steps of a known format yet'}")
        if is_last:
            break
        pause_until(time.monotonic() + _POLL_SECONDS, stop)
    send(logs.read())


def _to_publish(found: Iterable[JobEvent]) -> dict[str, JobEvents]:
    setting = variable_value("goodput_send_evidence")
    try:
        sends_evidence = TypeAdapter(bool).validate_python(setting or True)
    except ValueError:
        raise UsageError(f"GOODSTREAM_SEND_EVIDENCE: {setting!r} is not true or false") from None
    jobs = gather(found)
    if not sends_evidence:
        for event in (event for events in jobs.values() for event in events.others):
            if event.HasField("failure"):
                event.failure.evidence = event.failure.host = ""
    return jobs


def _send_with_retries(
    job: str, events: JobEvents, destination: Destination, is_topic: bool, stop: Event
) -> None:
    """Tries until it is told to stop. Meanwhile the files keep what is written."""
    since_ms, until_ms = 0, events.newest_ms
    if is_topic and (problem := _too_old(job, events) or _too_new(job, events)):
        warn(f"{problem}. Those events are left out")
        since_ms, until_ms = _timely_ms()
    for batch in batches_of(job, events, since_ms, until_ms):
        while True:
            try:
                destination.send(batch, _SEND_SECONDS)
                break
            except DestinationError as error:
                if stop.is_set():
                    raise
                warn(f"{error}; trying again")
                pause_until(time.monotonic() + _SEND_SECONDS, stop)


def _misdated(job: str, events: JobEvents, logs: Logs, address: str) -> str | None:
    """Once it is published, nothing shows that a time's zone was only assumed."""
    has_no_zone = job in logs.zones.unknown
    if destinations.is_file(address):
        if has_no_zone and _begins_in(Path(address), job) not in (None, events.oldest_ms):
            return str(ZoneNeeded(job, f"{address} has other events of that job"))
        return None
    if has_no_zone:
        return str(ZoneNeeded(job, "the pipeline compares them with its clock"))
    return _too_new(job, events)


def _begins_in(file: Path, job: str) -> int | None:
    """The time of the job's first event in the file, if it has any."""
    if not file.expanduser().is_file():
        return None
    logs = Logs([file.expanduser()], None, TextOptions(), Notes(warn))
    stored = gather(each for each in logs.read() if each[0] == job)
    return stored[job].oldest_ms if stored else None


def _timely_ms() -> tuple[int, int]:
    """The oldest and the newest time that the pipeline takes now."""
    now = time.time()
    return round((now - _MAX_AGE_SECONDS) * 1000), round((now + MAX_AHEAD_SECONDS) * 1000)


def _too_old(job: str, events: JobEvents) -> str | None:
    if events.oldest_ms >= _timely_ms()[0]:
        return None
    return (
        f"{job!r} has events from {format_time(events.oldest_ms / 1000)} UTC, and the pipeline "
        f"takes none older than {format_duration(MAX_EVENT_AGE_SECONDS)}; "
        "`goodstream replay` and `goodstream report` read logs of any age"
    )


def _too_new(job: str, events: JobEvents) -> str | None:
    if events.newest_ms <= _timely_ms()[1]:
        return None
    return (
        f"{job!r} has events from {format_time(events.newest_ms / 1000)} UTC, which is in the "
        "future; check --timezone, and the clock of the job's host"
    )
