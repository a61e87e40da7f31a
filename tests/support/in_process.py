"""Runs the real command line without the cost of starting a Python.

It is for commands that need no signals, threads or clients of their own.
"""

import gc
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess
from unittest import mock

import pytest

from goodstream.cli.main import main


def goodstream(*arguments, env=None):
    """As `support.commands.goodstream`."""
    command, stdout, stderr = ["goodstream", *map(str, arguments)], StringIO(), StringIO()
    try:
        with (
            mock.patch.dict(os.environ, {"COLUMNS": "120", **(env or {})}),
            mock.patch.object(sys, "argv", command),
            # Typer sets its own.
            mock.patch.object(sys, "excepthook"),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as ended,
        ):
            main()
    finally:
        # Reading logs turns it off for the rest of the process.
        gc.enable()
    return CompletedProcess(command, ended.value.code or 0, stdout.getvalue(), stderr.getvalue())
