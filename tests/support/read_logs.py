"""Logs through the readers and the ledger, without the cost of a process."""

from goodstream.common.as_json import to_dict
from goodstream.ingest.logs.collection import Logs
from goodstream.ingest.logs.sources import TextOptions
from goodstream.ingest.reader import Notes
from goodstream.ingest.replay import Replay
from support.ledgers import OPTIONS


def open_logs(*paths, said=None, job="job", **options):
    """Warnings are added to `said`."""
    notes = Notes(([] if said is None else said).append)
    return Logs(paths, job, TextOptions(**options), notes)


def snapshot_of(events):
    replay = Replay(events)
    ((_, snapshot),) = replay.ledgers(replay.last_event_seconds(), OPTIONS)
    return to_dict(snapshot)


def read(*paths, **options):
    return snapshot_of(open_logs(*paths, **options).read())


def figures(job):
    """Its state, the steps done and lost, its disruptions, and the productive seconds."""
    run = job["cumulative"]
    counts = job["steps_done"], run["steps_lost"], job["disruptions"]
    return job["state"], *counts, round(run["productive_seconds"])
