"""All views on one page, for a file."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from goodstream.accounting.ledger import Ledger
from goodstream.analysis.fleet import Fleet, fleet_of
from goodstream.analysis.past import CHARTED, BucketPast, Past, hours_in
from goodstream.analysis.prices import NO_PRICES, Prices
from goodstream.analysis.usage_notes import archive_in_words
from goodstream.common.periods import Period
from goodstream.dashboard.job import JobView, job_view
from goodstream.dashboard.links import Links
from goodstream.dashboard.render import render
from goodstream.dashboard.suites import stored_baselines, suite_view
from goodstream.dashboard.usage import UsageView, usage_view
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.health import freshness, is_stale
from goodstream.storage.results import Results

# The worst jobs get their charts, at about 200 KB each. The others are rows of the fleet.
MAX_JOB_VIEWS = 25
# A report of the present has the usage of this long.
_USAGE_SECONDS = 30 * 86_400


def bucket_report_page(
    results: Results,
    warn: Callable[[str], None],
    period: Period | None = None,
    as_of: float | None = None,
    prices: Prices = NO_PRICES,
) -> bytes:
    """What it lacks goes into the file, as well as to `warn`."""
    messages: list[str] = []

    def note(message: str) -> None:
        warn(message)
        messages.append(f"This report is incomplete: {message}")

    results = results.tolerant(note)
    results.require_bucket()
    past, health = BucketPast(results), results.health()
    if health and is_stale(health, time.time()):
        messages.append(freshness(health, time.time()))
    if period:
        return period_page(past, period, messages, prices)
    if as_of is not None:
        messages.append(archive_in_words(results.archive_begins()))
        return replayed_page(past.as_of(as_of, options=CHARTED), messages)
    fleet = fleet_of(results.jobs(), past.hours, health.as_of if health else 0)
    usage = usage_view(
        "Usage", past, Period(max((fleet.now or time.time()) - _USAGE_SECONDS, 0)), None, prices
    )
    return _page(
        _worst_jobs(fleet, results.ledger),
        messages,
        fleet=fleet,
        usage=usage if usage.groups else None,
        suites=[suite_view(*each, time.time()) for each in stored_baselines(results).items()]
        or None,
    )


def replayed_page(
    jobs: Iterable[tuple[Ledger, JobSnapshot]],
    messages: Sequence[str],
    usage: UsageView | None = None,
) -> bytes:
    by_name = {snapshot.job: (ledger, snapshot) for ledger, snapshot in jobs}
    snapshots = [snapshot for _, snapshot in by_name.values()]
    fleet = fleet_of(snapshots, lambda job, period: hours_in(by_name[job][0], job))
    views = _worst_jobs(fleet, lambda job: by_name[job][0])
    return _page(views, messages, fleet=fleet if fleet.rows or not usage else None, usage=usage)


def period_page(past: Past, period: Period, messages: Sequence[str], prices: Prices) -> bytes:
    usage = usage_view("Fleet", past, period, "job", prices)
    jobs, missing = [], []
    monitored = [group for group in usage.groups if group.monitored_percent]
    for group in monitored[:MAX_JOB_VIEWS]:
        if found := past.during(group.group, period):
            jobs.append(job_view(found.snapshot, found.ledger, period=period))
        else:
            missing.append(group.group)
    if missing:
        note = f"The archive has no events of this period for {', '.join(missing)}."
        messages = [*messages, note]
    return _page(jobs, messages, usage=usage)


def _worst_jobs(fleet: Fleet, ledger_of: Callable[[str], Ledger | None]) -> list[JobView]:
    shown = [row.snapshot for row in fleet.rows[:MAX_JOB_VIEWS]]
    return [job_view(snapshot, ledger_of(snapshot.job), now=fleet.now) for snapshot in shown]


def _page(jobs: list[JobView], messages: Sequence[str], **views: Any) -> bytes:
    anchors = {view.snapshot.job: f"#job-{number}" for number, view in enumerate(jobs, 1)}
    return render(Links(anchors=anchors), messages, jobs=jobs, **views)
