"""One interruption's view."""

from dataclasses import dataclass

from goodstream.analysis.grouping import where
from goodstream.analysis.past import Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.tables import cost_of
from goodstream.analysis.usage import Interruption
from goodstream.common.periods import Period
from goodstream.dashboard.job import AROUND_SECONDS, JobView, job_view


@dataclass(frozen=True)
class OutageView:
    interruption: Interruption
    cost: float | None
    around: Period
    # None if only its scheduler knows the job, or if its events have left the archive.
    job: JobView | None


def outage_view(past: Past, job: str, at: float, prices: Prices) -> OutageView | None:
    since = max(at - AROUND_SECONDS, 0)
    # A scheduler's record shows a restart only in a period that reaches it.
    days = where(past.job_days(Period(since)), {"job": job})
    found = (each for day in days for each in day.usage.interruptions if abs(each.at - at) < 0.001)
    if (interruption := next(found, None)) is None:
        return None
    around = Period(since, at + (interruption.recovery_seconds or 0) + AROUND_SECONDS)
    replayed = past.during(job, around)
    view = job_view(replayed.snapshot, replayed.ledger, period=around) if replayed else None
    return OutageView(interruption, cost_of(interruption, prices), around, view)
