"""`goodstream check`"""

import math
import time
from dataclasses import dataclass
from typing import Annotated

import typer

from goodstream.accounting.states import HALTED, OVER, State
from goodstream.analysis.speed import divergence_in_words
from goodstream.analysis.words import failure_in_words, present_failure
from goodstream.cli.arguments import BucketOption, check_percent, parse_time, parse_window
from goodstream.cli.errors import CHECK_FAILED, UsageError
from goodstream.common.formatting import format_duration, format_window, printable
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.storage.health import stale_warning
from goodstream.storage.results import Results

_WHOLE_RUN = "life"
_DEFAULT_WINDOW_SECONDS = 3_600
_DEFAULT_MAX_AGE = "10m"
_POLL_SECONDS = 2


def check(
    job: Annotated[str, typer.Argument(help="Its goodput_job_name, else its run_name.")],
    bucket: BucketOption,
    min_goodput: Annotated[float, typer.Option(metavar="PERCENT", help="From 0 to 100.")] = 0,
    window: Annotated[
        str | None,
        typer.Option(
            help="One of the job's windows, or life for its whole run.",
            show_default="1h, else life",
        ),
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for the check to pass.")
    ] = 0,
    max_age: Annotated[
        str | None,
        typer.Option(
            help="Older figures are stale, unless the job has finished.",
            show_default=f"{_DEFAULT_MAX_AGE}, or sooner if its ticks have stopped",
        ),
    ] = None,
    finished: Annotated[
        bool,
        typer.Option(
            "--finished", help="The job must also have succeeded, and reached its target."
        ),
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Take no earlier run of the same name for this one."),
    ] = None,
) -> None:
    """Exit 0 if the job is training or has finished, with enough goodput, else 1 and say why."""
    check_percent(min_goodput, "--min-goodput")
    if not 0 <= wait < math.inf:
        raise UsageError(f"--wait: {wait:g} is not a number of seconds")
    demands = _Demands(
        min_goodput,
        window if window in (None, _WHOLE_RUN) else parse_window(window or "", "--window"),
        parse_window(_DEFAULT_MAX_AGE if max_age is None else max_age, "--max-age"),
        0 if since is None else parse_time(since, "--since"),
        finished,
        max_age is None,
    )
    results, deadline = Results(bucket), time.monotonic() + wait
    while True:
        passed, reason = demands.judge(results.job(job), time.time())
        if passed or time.monotonic() >= deadline:
            break
        time.sleep(min(_POLL_SECONDS, max(deadline - time.monotonic(), 0)))
    print(f"{'PASS' if passed else 'FAIL'} {printable(job)}: {reason}")
    if not passed:
        raise typer.Exit(CHECK_FAILED)


@dataclass(frozen=True)
class _Demands:
    min_goodput: float
    window: int | str | None
    max_age_seconds: int
    since_seconds: float
    must_finish: bool
    # No --max-age was given, so the pipeline's own pace says what is stale.
    trusts_pipeline: bool

    def judge(self, snapshot: JobSnapshot | None, now: float) -> tuple[bool, str]:
        if snapshot is None:
            return False, "no events: the bucket has no figures under this name"
        is_over = snapshot.state in OVER
        is_old = not is_over and now - snapshot.as_of > self.max_age_seconds
        # A run that is over stays so. But only --since shows that no later one is meant.
        is_old |= snapshot.stale and self.trusts_pipeline and not (is_over and self.since_seconds)
        if is_old and (warning := stale_warning(snapshot)):
            return False, printable(warning)
        if snapshot.last_event_at < self.since_seconds:
            gap = format_duration(self.since_seconds - snapshot.last_event_at)
            return False, f"no events since that time: the last was {gap} before it"
        if is_old:
            age = format_duration(abs(now - snapshot.as_of))
            return False, f"stale snapshot: it is {age} old, so the pipeline may have stopped"
        if not snapshot.cumulative.steps_completed:
            return False, f"no productive steps: the job's state is {snapshot.state}"
        if divergence := divergence_in_words(snapshot):
            return False, f"diverged. {divergence}"
        if self.must_finish and snapshot.state != State.FINISHED:
            reason = f"not finished: the job's state is {snapshot.state}"
            if target := snapshot.settings.target_steps:
                reason += f", after {snapshot.steps_done:,} of {target:,} steps"
            return False, reason
        name, figures = self._window_of(snapshot)
        found = f"goodput {figures.goodput_percent:.1f}% over {name}, state {snapshot.state}"
        if figures.goodput_is_upper_bound:
            found += " (an upper bound: waits for data were not measured)"
        if figures.goodput_percent < self.min_goodput:
            return False, f"below the threshold of {self.min_goodput:g}%: {found}"
        if snapshot.state in HALTED or snapshot.state == State.CANCELLED:
            failure = present_failure(snapshot)
            why = f"; {printable(failure_in_words(failure))}" if failure else ""
            return False, f"not training: {found}{why}"
        return True, f"{found}, as of {format_duration(max(now - snapshot.as_of, 0))} ago"

    def _window_of(self, snapshot: JobSnapshot) -> tuple[str, Figures]:
        size = _DEFAULT_WINDOW_SECONDS if self.window is None else self.window
        if self.window is None and any(
            run.ended_at > snapshot.as_of - _DEFAULT_WINDOW_SECONDS for run in snapshot.earlier_runs
        ):
            # The hour would hold a part of the name's last run too.
            size = _WHOLE_RUN
        if isinstance(size, int) and size in snapshot.windows:
            # A window holds nothing if the job ended before it began.
            if snapshot.windows[size].HasField("goodput_percent"):
                return format_window(size), snapshot.windows[size]
        elif isinstance(self.window, int):
            choices = ", ".join([*map(format_window, sorted(snapshot.windows)), _WHOLE_RUN])
            raise UsageError(f"--window: the job has only {choices}")
        return "its run", snapshot.cumulative
