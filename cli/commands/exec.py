"""`goodstream exec`. Whatever goes wrong with recording, the command runs as it would alone."""

import contextlib
import os
from functools import partial
from typing import Annotated

import typer

from goodstream.common.formatting import printable
from goodstream.trainers.config import GoodputConfig, own_variable
from goodstream.trainers.events import now_micros
from goodstream.trainers.identity import names
from goodstream.trainers.launcher.command import Command, exit_like
from goodstream.trainers.launcher.environment import trainer_environment
from goodstream.trainers.launcher.launch import Launch
from goodstream.trainers.launcher.relay import Relay
from goodstream.trainers.log import warn


def exec(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="What starts the trainer.")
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
    """Run a MaxText, Hugging Face, Lightning or PyTorch job unchanged, and record its goodput."""
    started_micros = now_micros()
    trainer = Command(command)
    try:
        config = _checked_config(command, job, destination)
        environment_for = partial(trainer_environment, trainer.environment, config)
        without_launcher = environment_for("")
    except (ValueError, OSError, RuntimeError) as error:
        _warn(f"the job runs, but is not recorded: {error}")
        trainer.replace_launcher(trainer.environment)
    try:
        with contextlib.ExitStack() as undo:
            relay = undo.enter_context(contextlib.closing(Relay()))
            trainer.start(environment_for(relay.address))
            undo.pop_all()
    except OSError as error:
        _warn(f"the trainer must publish by itself, since exec cannot listen to it: {error}")
        trainer.replace_launcher(without_launcher)
    # /dev/stdout and a shell's `>(command)` are among them.
    if not config.goodput_destination.startswith(("/dev/", "/proc/")):
        trainer.close_descriptors()
    relay.start(lambda: Launch(config, command, started_micros, relay.address))

    def on_signal(number: int) -> None:
        relay.call(partial(Launch.on_signal, number=number, time_micros=now_micros()))

    def finish(launch: Launch) -> None:
        launch.finish(status, trainer.pid)
        if not (status or launch.has_stepped or launch.is_follower or relay.has_met_unreadable):
            _warn(
                "exec saw no steps. It finds those of MaxText, Hugging Face's Trainer, Lightning, "
                "torchtitan, DeepSpeed and PyTorch's optimizers, in a Python that has goodstream. "
                "In another loop, record them with goodput_job and record_step_start_time from "
                "goodstream.trainers."
            )

    status = trainer.wait(on_signal)
    relay.stop(finish, config.goodput_flush_timeout_seconds)
    relay.close()
    exit_like(status)


def _checked_config(command: list[str], job: str | None, destination: str | None) -> GoodputConfig:
    # Only our own variable keeps the job out of Cloud Monitoring. MaxText's flag does not.
    is_chosen = os.environ.get(own_variable("monitor_goodput"), "").strip()
    config = GoodputConfig(
        goodput_job_name=job or None,
        run_name=names.run_name_in(command) or None,
        goodput_destination=destination or None,
        monitor_goodput=None if is_chosen else True,
        # The launcher records the job whatever these say, so their variables are not checked.
        enable_goodput_recording=False,
        enable_checkpoint_cloud_logger=False,
    )
    if not config.goodput_destination:
        raise ValueError(
            "exec needs --destination or GOODSTREAM_DESTINATION: "
            "projects/PROJECT/topics/TOPIC or a file path"
        )
    return config


def _warn(message: str) -> None:
    warn(f"warning: {printable(message)}")
