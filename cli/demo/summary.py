"""What the bucket says of the simulated fleet, as the demo's last words."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from goodstream.analysis import speed
from goodstream.analysis.fleet import fleet_of
from goodstream.analysis.grouping import usage_by
from goodstream.analysis.hosts import failing_hosts
from goodstream.analysis.past import BucketPast
from goodstream.analysis.usage import Usage, total_of
from goodstream.analysis.words import format_hours, group_in_words
from goodstream.cli.demo.simulated import PREFIX
from goodstream.cli.views.job import jobs_table
from goodstream.cli.views.table import Table
from goodstream.common.periods import Period
from goodstream.protos.snapshot_pb2 import JobSnapshot


def print_fleet(jobs: Sequence[JobSnapshot], past: BucketPast) -> None:
    console = Console(highlight=False)
    console.print(
        "A simulated fleet, with made-up history:", jobs_table(fleet_of(jobs, past.hours))
    )
    days = [day for day in past.job_days(Period()) if day.job.startswith(PREFIX)]
    console.print("\nWhere its month went, with the jobs that only its scheduler knows:")
    _print_parts(list(usage_by(days, ("part",))), console)
    for job in jobs:
        for group in speed.by_host(job.stragglers):
            words = f"in {job.job}, {speed.stragglers_in_words(group)}"
            console.print(Text.assemble(("Straggler: ", "yellow"), words))
    for host in failing_hosts(days):
        if host.fails_too_often:
            words = (
                f"{host.usage.group} had {host.failures} hardware failures, "
                f"where its hours explain {host.expected:.1f}."
            )
            console.print(Text.assemble(("Bad host: ", "red"), words))


def _print_parts(parts: Sequence[Usage], console: Console) -> None:
    total = total_of(parts).chip_hours.total
    table = Table("", "Chip-hours", "Share")
    for part in parts:
        if hours := part.chip_hours.total:
            name = group_in_words(part.group, "part")
            table.add_row(name, format_hours(hours), f"{hours / total:.1%}")
    table.add_row("Total", format_hours(total), style="bold")
    console.print(table)
    queued = format_hours(total_of(parts).queued_hours)
    console.print(
        Text.assemble(("Queued: ", "cyan"), f"jobs waited {queued} hours for their chips.")
    )
