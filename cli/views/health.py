"""The pipeline's own health, and which jobs it cannot watch well, in words."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from goodstream.accounting.states import State
from goodstream.accounting.windows.data_warnings import CLOCK_SKEW
from goodstream.analysis.words import some_of
from goodstream.cli.views.text import literal
from goodstream.common.formatting import format_time
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.health import STALE, freshness, is_stale

_REJECTS_SHOWN = 5
_JOBS_NAMED = 5


def job_notes(jobs: Sequence[JobSnapshot], with_warnings: bool) -> Iterator[Text]:
    """`with_warnings` adds those that explain a misleading row, for a view that shows none."""
    live = [job for job in jobs if job.state != State.FINISHED]
    for kind in (STALE, CLOCK_SKEW) if with_warnings else ():
        found = [(job.job, w.message) for job in live for w in job.warnings if w.kind == kind]
        for name, message in found[:_JOBS_NAMED]:
            yield Text.assemble(("Warning: ", "yellow"), literal(f"{name}: {message}"))
        if others := [name for name, _ in found[_JOBS_NAMED:]]:
            yield literal(f"The same goes for {some_of(others)}.")
    newest_first = sorted(jobs, key=lambda job: -job.last_event_at)
    if quiet := [job.job for job in newest_first if job.settings.skip_monitoring]:
        writes, has = ("write", "have") if quiet[1:] else ("writes", "has")
        yield literal(
            f"Note: {some_of(quiet)} {writes} no metrics, and so {has} no Cloud Monitoring "
            "alerts. Set monitor_goodput=true for those."
        )


def health_lines(health: Health, location: str, now_seconds: float) -> Iterator[Text]:
    yield Text(freshness(health, now_seconds), "red" if is_stale(health, now_seconds) else "")
    if not health.rejects:
        yield Text("Rejects: none.")
        return
    shown = health.newest_rejects[-_REJECTS_SHOWN:]
    which = f" The newest {len(shown)}:" if health.rejects > len(shown) else ""
    yield Text(f"Rejects: {health.rejects:,}.{which}", "yellow")
    for reject in reversed(shown):
        yield literal(f"  {format_time(reject.time)} UTC  {reject.cause}")
    yield literal(f"Payloads are in {location.rstrip('/')}/{layout.REJECTS}.")
