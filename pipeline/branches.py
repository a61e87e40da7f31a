"""All that differs between the graph's two branches: training jobs and CI flavors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from goodstream.accounting.options import AccountOptions
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import MAX_SKEW_MS
from goodstream.accounting.windows.data_warnings import CLOCK_SKEW
from goodstream.common.formatting import format_duration
from goodstream.pipeline.account import Account
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.repair.requests import DAMAGED
from goodstream.pipeline.settings import LEDGER_BACKUP_SECONDS
from goodstream.pipeline.suites import SuiteHistory
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.protos.versions import SNAPSHOT_VERSION
from goodstream.storage import layout
from goodstream.storage.health import is_ticking
from goodstream.storage.snapshots import parse_snapshot


@dataclass(frozen=True)
class Branch:
    """What the sliding-window transform is told about one kind of key.

    Attributes:
        result_field: The field of `Report` that holds this branch's snapshot.
        backup_name: From a key, the object in which its account is backed up.
        backup_seconds: From a snapshot, the least time between two backups of its key.
        snapshots: The prefix of the snapshots in the bucket.
        live_key: From a stored snapshot, its key if more ticks were due, else None.
        is_live: Whether more ticks are due after a snapshot.
        has_stopped: Whether a snapshot says something that missing events could make false.
        is_archived: Whether a key can be counted again from the archive.
        write_history: Writes what an account adds to the bucket before its backup.
        placeholder: From a key, its stored account and a time, what to show while it has no
            snapshot, if anything.
    """

    result_field: str
    account: Callable[[str, AccountOptions, bytes | None], Account[Any]]
    backup_name: Callable[[str], str]
    backup_seconds: Callable[[Any], float]
    snapshots: str
    live_key: Callable[[bytes], str | None]
    is_live: Callable[[Any], bool]
    has_stopped: Callable[[Any], bool]
    is_archived: bool
    write_history: Callable[[Any, Callable[[str, bytes, bool], object]], None] | None = None
    placeholder: Callable[[str, bytes, float], Any] | None = None


def _live_job(stored: bytes) -> str | None:
    snapshot = parse_snapshot(JobSnapshot, stored)
    awaits_repair = any(each.kind in (DAMAGED, "late_events") for each in snapshot.warnings)
    return snapshot.job if snapshot.job and (is_ticking(snapshot) or awaits_repair) else None


def _job_ahead(job: str, stored: bytes, as_of: float) -> JobSnapshot | None:
    """A job whose clock is far ahead would be missing until its first event's time came."""
    ledger = LedgerState.FromString(stored)
    if ledger.skew_ms <= MAX_SKEW_MS:
        return None
    message = (
        f"The trainer's clock is {format_duration(ledger.skew_ms / 1_000)} ahead of Pub/Sub's, "
        "so its events count that much later and it has no figures yet. Set that clock right."
    )
    return JobSnapshot(
        version=SNAPSHOT_VERSION,
        job=job,
        as_of=as_of,
        state=State.STARTING,
        started_at=as_of,
        last_event_at=as_of,
        cumulative={},
        warnings=[{"kind": CLOCK_SKEW, "message": message}],
        settings=ledger.settings,
    )


def _live_flavor(stored: bytes) -> str | None:
    snapshot = parse_snapshot(SuiteSnapshot, stored)
    return snapshot.flavor if _has_runs(snapshot) else None


def _has_runs(snapshot: SuiteSnapshot) -> bool:
    return any(each.runs or each.incomplete_runs for each in snapshot.windows.values())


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
    is_ticking,
    _is_stopped,
    is_archived=True,
    write_history=JobAccount.write_history,
    placeholder=_job_ahead,
)
SUITES = Branch(
    "suite",
    SuiteHistory,
    layout.baseline,
    _at_once,
    layout.SUITES,
    _live_flavor,
    _has_runs,
    _never,
    is_archived=False,
)
