"""`goodstream probe`"""

import re
import signal
import sys
import threading
from contextlib import closing, suppress
from typing import Annotated

import typer

from goodstream.cli.arguments import DESTINATION_VARIABLES, BucketOption, parse_window
from goodstream.cli.errors import CHECK_FAILED, UsageError, blaming, require_extra
from goodstream.common.formatting import printable
from goodstream.storage.bucket import open_bucket
from goodstream.trainers.delivery.destination import check_address, is_file, open_destination

_INTRODUCTION = """\
Probing with the job {job}. At the default tick this takes about six minutes.
It dies on purpose. `watch` and the provisioned alerts ignore it, but your own alerts may not."""


def probe(
    destination: Annotated[
        str,
        typer.Option(
            metavar="TOPIC",
            envvar=DESTINATION_VARIABLES,
            help="projects/P/topics/T",
        ),
    ],
    bucket: BucketOption,
    project: Annotated[
        str | None, typer.Option(help="Whose Monitoring to read.", show_default="the topic's")
    ] = None,
    timeout: Annotated[
        str, typer.Option(help="For each wait: heartbeats, the job's death, and its last tick.")
    ] = "8m",
    clean: Annotated[
        bool, typer.Option("--clean", help="Only end and remove what earlier probes left.")
    ] = False,
) -> None:
    """Check a deployment: publish a job that dies, time each hop that sees it, and remove it.

    Exit 0 if all hops pass, else 1 with the likely cause.
    """
    require_extra("pipeline")
    with blaming("--destination"):
        topic = check_address(destination)
    if is_file(topic):
        raise UsageError(f"--destination: {topic!r} is not a topic like projects/P/topics/T")
    if project is not None and not re.fullmatch(r"[\w.:-]+", project, re.ASCII):
        raise UsageError(f"--project: {project!r} is not a project's ID, like my-project")
    timeout_seconds = parse_window(timeout, "--timeout")
    open_bucket(bucket)

    from goodstream.deploy.probe.hops import Finding, Outcome, Probe
    from goodstream.deploy.probe.job import new_name

    outcomes, signals, interrupted = set(), [], threading.Event()

    def tell(finding: Finding) -> None:
        outcomes.add(finding.outcome)
        # The job must be ended even if the terminal has gone.
        with suppress(OSError):
            print(f"{finding.outcome} {finding.hop:<10} {printable(finding.text)}", flush=True)
            if finding.remedy:
                print(f"{'':<16}{finding.remedy}", flush=True)

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        interrupted.set()
        with suppress(OSError, RuntimeError):
            print("Stopping, after any clean-up. Ctrl-C again cuts that short.", file=sys.stderr)

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    with closing(open_destination(topic)) as opened:
        project = project or topic.split("/")[1]
        check = Probe(opened, bucket, project, timeout_seconds, interrupted, tell)
        if clean:
            check.clean()
        else:
            job = new_name()
            print(_INTRODUCTION.format(job=job), file=sys.stderr)
            check.run(job)
    if signals:
        raise typer.Exit(128 + signals[0])
    if Outcome.FAIL in outcomes or (clean and Outcome.LEFT in outcomes):
        raise typer.Exit(CHECK_FAILED)
