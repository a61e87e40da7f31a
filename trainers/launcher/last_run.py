"""The job that a command left unfinished, for when it is run again.

A script that computes its job's name may fail before it can give it. The launcher then takes the
name from the last run. If there was none it guesses, and the next run closes that job.
"""

import os
from collections.abc import Sequence

from goodstream.common.formatting import as_name
from goodstream.trainers.identity.notes import Notes

_KNOWN, _GUESSED = "known", "guessed"
# The same words may start a different job in each of Slurm's tasks.
_TELLING_VARIABLES = ("SLURM_ARRAY_TASK_ID", "SLURM_PROCID")


class LastRun:
    """Of the same words, in the same folder, with the same destination.

    Attributes:
        known_name: the job's, if its trainer gave it.
        guessed_name: the job's otherwise.
    """

    def __init__(self, destination: str, command: Sequence[str]) -> None:
        task = list(map(os.environ.get, _TELLING_VARIABLES))
        self._notes = Notes("commands", destination, list(command), _working_folder(), task)
        self.known_name = as_name(self._notes.read(_KNOWN))
        self.guessed_name = as_name(self._notes.read(_GUESSED))

    def replace(self, name: str, is_guess: bool) -> None:
        """With this run. The name is empty if its job has finished."""
        self._notes.clear()
        if name:
            self._notes.write(_GUESSED if is_guess else _KNOWN, name)


def _working_folder() -> str:
    try:
        return os.path.realpath(".")
    except OSError:  # It has been deleted.
        return ""
