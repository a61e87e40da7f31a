"""One interruption's view."""

from dataclasses import dataclass

from goodstream.analysis.grouping import where
from goodstream.analysis.past import Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.tables import cost_of
from goodstream.analysis.usage import Interruption
from goodstream.common.periods import Period
from goodstream.dashboard.job import JobView, job_view

# So much is shown on each side of it.
_AROUND_SECONDS = 7_200


@dataclass(frozen=True)
class OutageView:
    interruption: Interruption
    cost: float | None
    around: Period
    # None if only its scheduler knows the job, or if its events have left the archive.
    job: JobView | None


def outage_view(past: Past, job: str, at: float, prices: Prices) -> OutageView | None:
    # A scheduler's record shows a restart only in a period that reaches it.
    days = where(past.job_days(Period(max(at - _AROUND_SECONDS, 0))), {"job": job})
    found = (each for day in days for each in day.usage.interruptions if abs(each.at - at) < 0.001)
    if (interruption := next(found, None)) is None:
        return None
    until = at + (interruption.recovery_seconds or 0) + _AROUND_SECONDS
    around = Period(max(at - _AROUND_SECONDS, 0), until)
    replayed = past.during(job, around)
    view = job_view(replayed.snapshot, replayed.ledger, period=around) if replayed else None
    return OutageView(interruption, cost_of(interruption, prices), around, view)
