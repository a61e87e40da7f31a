"""`goodstream exec`."""

import os
import sys
from functools import partial
from typing import Annotated

import typer

from goodstream.cli.errors import UsageError, warn
from goodstream.protos.formatting import printable
from goodstream.trainers.config import GoodputConfig, own_variable
from goodstream.trainers.launcher.command import Command, exit_like
from goodstream.trainers.launcher.environment import program_name, run_name_in, trainer_environment
from goodstream.trainers.launcher.launch import Launch
from goodstream.trainers.launcher.relay import Relay
from goodstream.transport.destination import DestinationError, check_writable
from goodstream.transport.publisher import now_micros

# As a shell has them.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def exec(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="What starts the trainer.")
    ],
    job: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The job's name. Default: the one the trainer has."),
    ] = None,
    destination: Annotated[
        str | None,
        typer.Option(
            metavar="D",
            help="projects/P/topics/T, or a file for replay. Default: $GOODSTREAM_DESTINATION.",
        ),
    ] = None,
) -> None:
    """Run a MaxText, Hugging Face or Lightning job unchanged, and record its goodput."""
    started_micros = now_micros()
    config = _checked_config(command, job, destination)
    try:
        relay = Relay()
    except OSError as error:
        raise UsageError(f"cannot make a socket for the trainer's events: {error}") from None
    try:
        trainer = Command(command, trainer_environment(config, relay.address))
    except OSError as error:
        relay.close()
        print(f"goodstream: cannot run {printable(command[0])}: {error.strerror}", file=sys.stderr)
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN)
    relay.start(lambda: Launch(config, program_name(command), started_micros, relay.address))

    def on_signal(number: int) -> None:
        relay.call(partial(Launch.hear_signal, number=number, time_micros=now_micros()))

    def finish(launch: Launch) -> None:
        launch.finish(status)
        if not (status or launch.has_stepped or launch.is_follower):
            warn(
                "no steps were recorded. exec finds those of MaxText, Hugging Face's Trainer and "
                "Lightning, in a Python that has goodstream. In a loop of your own, mark them "
                "with goodput_job and record_step_start_time from goodstream.trainers."
            )

    status = trainer.wait(on_signal)
    relay.stop(finish)
    relay.close()
    exit_like(status)


def _checked_config(command: list[str], job: str | None, destination: str | None) -> GoodputConfig:
    # Only our own variable keeps the job out of Cloud Monitoring. MaxText's flag does not.
    is_chosen = os.environ.get(own_variable("monitor_goodput"), "").strip()
    try:
        config = GoodputConfig(
            goodput_job_name=job or None,
            run_name=run_name_in(command) or None,
            goodput_destination=destination or None,
            monitor_goodput=None if is_chosen else True,
            # These would only ask for a name, which may come later.
            enable_goodput_recording=False,
            enable_checkpoint_cloud_logger=False,
        )
        if not config.goodput_destination:
            raise UsageError(
                "exec needs --destination or GOODSTREAM_DESTINATION: "
                "projects/PROJECT/topics/TOPIC or a file path"
            )
        check_writable(config.goodput_destination)
    except (ValueError, DestinationError) as error:
        raise UsageError(str(error)) from None
    return config
