"""Starts measuring this rank's own time, in whichever framework has joined the other ranks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goodstream.trainers.job import Job


def attach(job: "Job") -> None:
    """At an attempt's first step, on the training thread. Never raises."""
