"""All views on one page, for a file."""

from collections.abc import Callable, Mapping, Sequence

from goodstream.accounting.ledger import Ledger
from goodstream.ci.history import History
from goodstream.dashboard.job import job_view
from goodstream.dashboard.render import render
from goodstream.dashboard.suites import suite_view
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.results.bucket import Results
from goodstream.results.fleet import fleet_of

# The worst jobs get their charts, at about 200 KB each. The others are rows of the fleet.
MAX_JOB_VIEWS = 25


def report_page(
    snapshots: Sequence[JobSnapshot],
    ledger_of: Callable[[str], Ledger | None],
    baselines: Mapping[str, History],
) -> bytes:
    fleet = fleet_of(snapshots)
    shown = [row.snapshot for row in fleet.rows[:MAX_JOB_VIEWS]]
    links = {snapshot.job: f"#job-{number}" for number, snapshot in enumerate(shown, 1)}
    return render(
        live=False,
        job_link=links.get,
        fleet=fleet,
        jobs=[job_view(snapshot, ledger_of(snapshot.job)) for snapshot in shown],
        suites=[suite_view(*each) for each in baselines.items()] or None,
    )


def bucket_report_page(results: Results) -> bytes:
    return report_page(results.jobs(), results.ledger, results.baselines())
