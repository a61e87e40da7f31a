"""Jobs in the terminal."""

import math
from collections.abc import Callable, Iterable

from rich.console import Console, Group, RenderableType
from rich.text import Text

from goodstream.accounting.states import OVER, State
from goodstream.analysis import speed
from goodstream.analysis.advice import advise
from goodstream.analysis.fleet import Fleet, FleetRow
from goodstream.analysis.outages import outages_of
from goodstream.analysis.words import (
    UPPER_BOUND_WORDS,
    all_losses,
    at_least,
    costliest_reasons,
    failure_in_words,
    format_goodput,
    in_words,
    is_explained,
    largest_first,
    present_failure,
    present_reason,
    progress_in_words,
    reason_in_words,
    restarts_of,
    state_in_words,
)
from goodstream.cli.views.table import Table
from goodstream.cli.views.text import literal
from goodstream.common.causes import Cause
from goodstream.common.formatting import format_duration, format_time, format_window, printable
from goodstream.common.reasons import Reason
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.storage.health import STALE

_STATE_STYLES: dict[str, str] = {
    State.TRAINING: "green",
    State.STALLED: "yellow",
    State.DOWN: "red",
    State.FAILED: "red",
    STALE: "red",
}
_SHOWN = 5


def print_jobs(snapshots: Iterable[JobSnapshot]) -> None:
    console = Console()
    for snapshot in snapshots:
        console.print(job_details(snapshot))


def job_details(snapshot: JobSnapshot) -> RenderableType:
    parts: list[RenderableType] = [_headline(snapshot)]
    if failure := present_failure(snapshot):
        parts.append(Text.assemble(("Why: ", "red"), literal(failure_in_words(failure))))
    elif snapshot.HasField("last_failure") and snapshot.last_failure.reason != Reason.CANCELLED:
        failure = snapshot.last_failure
        lead = f"Last failure, at {format_time(failure.at)} UTC: "
        parts.append(literal(lead + failure_in_words(failure)))
    if divergence := speed.divergence_in_words(snapshot):
        parts.append(Text.assemble(("Diverged: ", "red"), divergence))
    if progress := progress_in_words(snapshot):
        parts.append(Text(f"Progress: {progress}"))
    parts.append(_breakdown(snapshot))
    parts += [
        Text.assemble(("Straggler: ", "yellow"), literal(speed.stragglers_in_words(group)))
        for group in speed.by_host(snapshot.stragglers)[:_SHOWN]
    ]
    parts += [
        Text.assemble(("Slowdown: ", "yellow"), speed.slowdown_in_words(each))
        for each in snapshot.slowdowns[-_SHOWN:]
    ]
    if snapshot.recent_disruptions:
        parts.append(_disruptions(snapshot))
    if snapshot.earlier_runs:
        parts.append(_earlier_runs(snapshot))
    for each in advise(snapshot):
        lead = f"Advice ({format_duration(each.seconds)}): "
        parts.append(
            Text.assemble(
                (lead, "cyan"), (printable(each.action), "bold"), " ", literal(each.evidence)
            )
        )
    parts += [Text.assemble(("Warning: ", "yellow"), literal(w.message)) for w in snapshot.warnings]
    return Group(*parts)


def jobs_table(fleet: Fleet) -> RenderableType:
    """A row for each job, worst first, with the four windows that most jobs have."""
    headings = "Job", "State", *map(format_window, fleet.windows), "Run", "Largest cause"
    # The shortest window and the longest always show.
    between = range(len(fleet.windows), 2, -1)
    table = Table(*headings, left=(0, 1, len(headings) - 1), optional=between)
    table.caption = "Name a job for its breakdown, advice and warnings (!)."
    if fleet.usage.goodput_is_upper_bound:
        table.caption += f" {UPPER_BOUND_WORDS}"
    for row in fleet.rows:
        snapshot = row.snapshot
        table.add_row(
            literal(snapshot.job + (" (!)" if snapshot.warnings else "")),
            _state(snapshot),
            *map(format_goodput, row.goodput.values()),
            format_goodput(snapshot.cumulative),
            literal(in_words(row.largest_cause or "")),
            note=_trouble(row),
        )
    return table


def _headline(snapshot: JobSnapshot) -> Text:
    name = literal(snapshot.job)
    name.stylize("bold")
    line = Text.assemble(name, ": ", _state(snapshot))
    # A sparse log's last step lies short of the end, and would contradict the line of progress.
    is_short = snapshot.highest_surviving_step + 1 < snapshot.steps_done
    is_left_out = is_short and snapshot.state == State.FINISHED and snapshot.settings.target_steps
    if snapshot.HasField("highest_surviving_step") and not is_left_out:
        line.append(f" at step {snapshot.highest_surviving_step:,}")
        if snapshot.state not in (State.TRAINING, *OVER):
            line.append(
                f", {format_duration(snapshot.seconds_since_last_step)} since its last step"
            )
    return line.append(f", as of {format_time(snapshot.as_of)} UTC")


def _breakdown(snapshot: JobSnapshot) -> Table:
    sizes = sorted(snapshot.windows)
    columns = [*(snapshot.windows[size] for size in sizes), snapshot.cumulative]
    table = Table("", *map(format_window, sizes), "Run")
    if any(figures.goodput_is_upper_bound for figures in columns):
        table.caption = UPPER_BOUND_WORDS

    def add_times(heading: Text | str, seconds: Callable[[Figures], float]) -> None:
        table.add_row(heading, *(format_duration(s) if s else "-" for s in map(seconds, columns)))

    def add_entry(heading: Text | str, field: str, key: str) -> None:
        add_times(heading, lambda figures: getattr(figures, field).get(key, 0))

    losses = all_losses(snapshot)
    table.add_row("Goodput", *map(format_goodput, columns), style="bold")
    add_times("Elapsed", lambda figures: figures.elapsed_seconds)
    add_times("  Productive", lambda figures: figures.productive_seconds)
    for cause in largest_first(losses):
        add_entry(f"  {in_words(cause)}", "badput_seconds", cause)
        if cause == Cause.CUSTOM:
            for name in sorted(losses.custom_badput_seconds):
                add_entry(literal(f"    {name}"), "custom_badput_seconds", name)
    if losses.excluded_seconds:
        add_times("Excluded", lambda figures: figures.excluded_seconds)
    if losses.paused_seconds:
        add_times("Paused", lambda figures: figures.paused_seconds)
    for reason in costliest_reasons(losses):
        add_entry(literal(f"Lost to: {reason_in_words(reason)}"), "failure_seconds", reason)
    add_times("Step time", lambda figures: figures.step_seconds)
    for heading, cells in speed.speed_rows(snapshot):
        table.add_row(heading, *cells)
    table.add_row("Steps kept", *(f"{figures.steps_completed:,}" for figures in columns))
    table.add_row("Disruptions", *(f"{figures.disruptions:,}" for figures in columns))
    return table


def _disruptions(snapshot: JobSnapshot) -> Table:
    table = Table(
        "Disrupted (UTC)", "Why", "Steps lost", "Work lost", "Down", "To first step", left=(0, 1)
    )
    shown = outages_of(snapshot)[-_SHOWN:]
    for outage in shown:
        record, starting = outage.first, outage.seconds_to_first_step
        table.add_row(
            format_time(record.at),
            literal(reason_in_words(record.reason if is_explained(record) else record.kind)),
            at_least(record, f"{record.steps_lost:,}"),
            format_duration(record.seconds_lost),
            format_duration(outage.seconds_down)
            + f" ({outage.tries:,} starts)" * (outage.tries > 1),
            "-" if starting is None else format_duration(starting),
        )
    if (count := sum(outage.tries for outage in shown)) < restarts_of(snapshot):
        table.caption = f"The newest {count:,} of {restarts_of(snapshot):,}."
    return table


def _earlier_runs(snapshot: JobSnapshot) -> Table:
    table = Table("Earlier run (UTC)", "Its end", "State", "Steps", "Goodput")
    for run in snapshot.earlier_runs:
        table.add_row(
            format_time(run.started_at),
            format_time(math.ceil(run.ended_at)).replace(" ", "T") + "Z",
            literal(run.state),
            f"{run.steps_done:,}",
            format_goodput(run),
        )
    table.caption = "For a run's breakdown, give its end as --as-of."
    return table


def _trouble(row: FleetRow) -> Text:
    """As in "for 5m: out of memory". Empty for a job that trains as it should."""
    halted = "" if row.halted_seconds is None else f"for {format_duration(row.halted_seconds)}"
    return literal(": ".join(filter(None, [halted, present_reason(row.snapshot)])))


def _state(snapshot: JobSnapshot) -> Text:
    state = state_in_words(snapshot)
    text = Text.assemble((literal(state).plain, _STATE_STYLES.get(state, "")))
    return text.append(f" ({STALE})", "red") if snapshot.stale and state != STALE else text
