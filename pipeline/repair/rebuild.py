"""`rebuild`: replaces a job's ledger, totals and snapshot with what its archive gives."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from goodstream.accounting.events.gathered import JobEvents, gather
from goodstream.accounting.options import AccountOptions
from goodstream.analysis.words import format_goodput
from goodstream.common.formatting import format_duration, printable
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.repair.held import held_events
from goodstream.pipeline.repair.recount import Recount
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS, MAX_LAG_SECONDS
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.versions import NewerVersionError
from goodstream.storage import layout
from goodstream.storage.bucket import Bucket, BucketError, open_bucket
from goodstream.storage.health import is_ticking
from goodstream.storage.job_archive import archived_jobs
from goodstream.storage.results import Results
from goodstream.storage.snapshots import snapshot_object


class Outcome(NamedTuple):
    job: str
    is_rebuilt: bool
    # What changed, or why nothing did.
    words: str

    def __str__(self) -> str:
        verdict = "rebuilt" if self.is_rebuilt else "not rebuilt"
        return printable(f"{self.job}: {verdict}: {self.words}")


class _RefusedError(Exception):
    """The message says why, and what to do."""


@dataclass(frozen=True)
class Rebuilder:
    """One rebuild, of any number of jobs.

    Attributes:
        location: The bucket's.
        copies: The folder in it that keeps each ledger and file of totals that is replaced.
        accept_loss: Whether to go on although events are missing.
    """

    location: str
    copies: str
    accept_loss: bool = False

    def rebuild(self, job: str, held: Sequence[str] = (), logs: JobEvents | None = None) -> Outcome:
        """Never raises. `held` is from `find_held`. `logs` fill in what the archive lacks."""
        try:
            return Outcome(job, True, self._rebuild(open_bucket(self.location), job, held, logs))
        except (_RefusedError, BucketError, NewerVersionError) as error:
            return Outcome(job, False, str(error))
        # Whatever the cause, it must not stop the other jobs.
        except Exception as error:
            return Outcome(job, False, f"its events could not be counted: {error!r}")

    def _rebuild(
        self, bucket: Bucket, job: str, held: Sequence[str], logs: JobEvents | None
    ) -> str:
        recount = Recount(bucket, job, self.copies)
        # A key that is stuck on a damaged ledger has none in its state, and reads it at each tick.
        if recount.counted and is_ticking(recount.counted):
            self._require_no_pipeline()
        for events in gather(held_events(bucket, held)).values():
            recount.archive.add(events)
        if logs:
            recount.add_logs(logs)
        account, new = _count(recount)
        losses = recount.losses(new) + recount.lost_ending(new)
        if losses and not self.accept_loss:
            raise _RefusedError(
                f"{'; '.join(losses)}. Give the job's logs with --logs, or add --accept-loss to "
                "count without those events"
            )
        _write(bucket, recount, account, new)
        before = recount.published or recount.counted
        was = f", was {format_goodput(before.cumulative)}" if before else ""
        elapsed = f"{format_duration(new.cumulative.elapsed_seconds)}{was}"
        return "; ".join([f"goodput {format_goodput(new.cumulative)} over {elapsed}", *losses])

    def _require_no_pipeline(self) -> None:
        health = Results(self.location).health()
        if health is None or health.stopped:
            return
        if time.time() - health.as_of - health.lag_seconds <= MAX_LAG_SECONDS:
            raise _RefusedError(
                "the running pipeline holds this job's ledger, and would overwrite a new one. "
                "Stop the pipeline (Ctrl-C, or a drain on Dataflow), rebuild, and start it again. "
                f"One that was killed counts as running for {format_duration(MAX_LAG_SECONDS)}"
            )


def all_jobs(bucket: Bucket) -> list[str]:
    """Those with an archive or a ledger."""
    with_ledgers = filter(None, map(layout.job_in, bucket.list(layout.LEDGERS)))
    return sorted({*archived_jobs(bucket), *with_ledgers})


def _count(recount: Recount) -> tuple[JobAccount, JobSnapshot]:
    # Only the snapshot tells which windows the pipeline was started with.
    windows = tuple(sorted(recount.published.windows)) if recount.published else ()
    now = time.time()
    account, new = recount.count(now, AccountOptions(windows or DEFAULT_WINDOWS_SECONDS))
    # Time past the archive's end would look like an outage, unless the pipeline saw it pass too.
    old = filter(None, [recount.counted, recount.published])
    seen = [each.as_of for each in old if new and each.last_event_at <= new.as_of]
    if snapshot := account.tick(min(max(seen, default=0), now)):
        return account, snapshot
    if recount.stored is None and recount.published is None and not recount.unreadable:
        raise _RefusedError("there is no such job in the bucket")
    raise _RefusedError(
        "the archive has no events of it that can be read. The first release wrote none, and "
        "older days are deleted. Give the job's logs with --logs"
    )


def _write(bucket: Bucket, recount: Recount, account: JobAccount, new: JobSnapshot) -> None:
    """The ledger comes last, since a key that is stuck goes on from it at once."""
    name = layout.ledger(new.job)

    def require_unchanged() -> None:
        if bucket.read(name) != recount.stored:
            raise _RefusedError("a pipeline wrote its ledger meanwhile. Stop that, and try again")

    require_unchanged()
    recount.write_totals(account, new)
    require_unchanged()
    # A newer snapshot is of events that the pipeline will read again.
    if not recount.published or recount.published.as_of <= new.as_of:
        snapshot = snapshot_object(new)
        # Without its stamp, it could keep out the pipeline's next. A damaged one may need that.
        if not bucket.write(snapshot.name, snapshot.data, snapshot.stamp_seconds):
            bucket.write(snapshot.name, snapshot.data)
    recount.replace(name, account.dump())
