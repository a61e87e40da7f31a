"""All that differs between the graph's two branches: training jobs and CI flavors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from goodstream.accounting.options import AccountOptions
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.pipeline.account import Account
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.settings import LEDGER_BACKUP_SECONDS
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.results.snapshots import parse_snapshot
from goodstream.results.suites import SuiteHistory
from goodstream.transport import layout


@dataclass(frozen=True)
class Branch:
    """What the sliding-window transform is told about one kind of key.

    Attributes:
        result_field: The field of `TickResult` that holds this branch's snapshot.
        backup_name: From a key, the object in which its account is backed up.
        backup_seconds: From a snapshot, the least time between two backups of its key.
        snapshots: The prefix of the snapshots in the bucket.
        live_key: From a stored snapshot, its key if more ticks were due, else None.
        has_stopped: Whether a snapshot says something that missing events could make false.
        write_history: Writes what an account adds to the bucket before its backup.
    """

    result_field: str
    account: Callable[[str, AccountOptions, bytes | None], Account[Any]]
    backup_name: Callable[[str], str]
    backup_seconds: Callable[[Any], float]
    snapshots: str
    live_key: Callable[[bytes], str | None]
    has_stopped: Callable[[Any], bool]
    write_history: Callable[[Any, Callable[[str, bytes, bool], object]], None] | None = None


def _live_job(stored: bytes) -> str | None:
    snapshot = parse_snapshot(JobSnapshot, stored)
    abandoned = snapshot.as_of - snapshot.last_event_at >= ABANDON_MS / 1_000
    is_live = snapshot.job and not abandoned and snapshot.state != State.FINISHED
    return snapshot.job if is_live else None


def _live_flavor(stored: bytes) -> str | None:
    snapshot = parse_snapshot(SuiteSnapshot, stored)
    live = any(each.runs or each.incomplete_runs for each in snapshot.windows.values())
    return snapshot.flavor if live else None


def _ledger_period(snapshot: JobSnapshot) -> float:
    """The dashboard draws from the backup, so a young job's is written more often."""
    return min((snapshot.as_of - snapshot.started_at) / 4, LEDGER_BACKUP_SECONDS)


def _is_stopped(snapshot: JobSnapshot) -> bool:
    return snapshot.state in (State.DOWN, State.STALLED)


def _never(_: object) -> bool:
    return False


def _at_once(_: object) -> float:
    """The backup is the baseline, which the next CI run reads."""
    return 0


JOBS = Branch(
    "job",
    JobAccount,
    layout.ledger,
    _ledger_period,
    layout.JOBS,
    _live_job,
    _is_stopped,
    JobAccount.write_history,
)
SUITES = Branch(
    "suite", SuiteHistory, layout.baseline, _at_once, layout.SUITES, _live_flavor, _never
)
