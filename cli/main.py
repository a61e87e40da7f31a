"""The `goodstream` command."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from goodstream.cli.errors import BAD_INPUT, UsageError
from goodstream.cli.help import Command
from goodstream.ingest.reader import LogError
from goodstream.storage.bucket import BucketError

# Command `a-b` is the function `a_b` of module `a_b`. In the order that --help lists them.
COMMANDS = (
    "exec",
    "demo",
    "up",
    "provision",
    "run",
    "probe",
    "status",
    "check",
    "close",
    "watch",
    "replay",
    "report",
    "usage",
    "failures",
    "compare",
    "publish",
    "collect",
    "rebuild",
    "dashboard",
    "publish-tests",
    "gate",
)
_OF_THE_CLOUD = ("provision", "run", "probe")
_PASS_THROUGH = {
    # Flags that it does not know are Beam's.
    "run": {"allow_extra_args": True, "ignore_unknown_options": True},
    "rebuild": {"ignore_unknown_options": True},
    # Flags after the command's first word are the command's.
    "exec": {"allow_interspersed_args": False},
    # The usual error would quote a stray argument, which may be the secret URL.
    "watch": {"allow_extra_args": True},
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"goodstream {version('goodstream')}")
        raise typer.Exit


def _goodstream(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Where accelerator time goes: training goodput and test durations."""


def main() -> None:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_goodstream)
    # Importing only the named command keeps start-up short.
    for name in [name for name in COMMANDS if name in sys.argv[1:2]] or COMMANDS:
        identifier = name.replace("-", "_")
        package = "goodstream.cli.commands" + (".cloud" if name in _OF_THE_CLOUD else "")
        command = getattr(import_module(f"{package}.{identifier}"), identifier)
        # Left to itself, the list of commands would cut each summary short.
        summary, settings = (command.__doc__ or "").partition("\n")[0], _PASS_THROUGH.get(name)
        app.command(name, cls=Command, short_help=summary, context_settings=settings)(command)
    try:
        app(prog_name="goodstream")
    except (UsageError, BucketError, LogError) as error:
        print(f"goodstream: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
