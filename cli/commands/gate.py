"""`goodstream gate`"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from goodstream.ci.gate import github
from goodstream.ci.gate.acceptance import LANDED_HOURS, LANDED_RUNS
from goodstream.ci.gate.storage import is_spelled_alike, read_baselines, save_baselines, write_file
from goodstream.ci.gate.verdict import Verdict
from goodstream.ci.history import History
from goodstream.ci.runs import Run
from goodstream.cli import ci_run
from goodstream.cli.errors import BAD_INPUT, CHECK_FAILED, UsageError, warn
from goodstream.cli.views.gate import show_verdicts, tell_workflow
from goodstream.common.formatting import format_time
from goodstream.protos.limits import MAX_RUN_AHEAD_SECONDS


def gate(
    xml_dir: ci_run.XmlDir,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="FILE_OR_BUCKET",
            help="A baseline file, gs://bucket or folder. It must exist, unless this run saves it.",
        ),
    ] = None,
    warn_only: Annotated[
        bool, typer.Option("--warn-only", help="Report, but exit 0 and accept the run's times.")
    ] = False,
    save_baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the baseline with this run added. A slow run does not move it.",
        ),
    ] = None,
    output_benchmark: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write totals for github-action-benchmark.")
    ] = None,
    expected_shards: ci_run.ExpectedShards = None,
    flavor: ci_run.Flavor = None,
    run_time: ci_run.RunTime = None,
    config: ci_run.Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fail if tests are slower than main's recent runs can explain, or shards lost some."""
    run = ci_run.read_ci_run(xml_dir, flavor, expected_shards, run_time, config)
    if save_baseline:
        run.refuse_if_ahead()
        save_baseline = save_baseline.expanduser()
    newest_time = time.time() + MAX_RUN_AHEAD_SECONDS
    only_warns = warn_only or run.only_warns
    # Such a run's times are main's, whatever the verdict.
    is_accepted = only_warns or run.has_landed
    if baseline is None and save_baseline and save_baseline.exists():
        # Or a slow run would enter it unjudged.
        baseline = str(save_baseline)
    try:
        histories = {}
        if baseline is not None:
            histories = read_baselines(baseline, run.events, save_baseline, warn)
        histories = _without_future(histories, newest_time)
        verdicts = [
            Verdict(
                name,
                run.folder.flavors[name],
                Run.of(events),
                histories.get(name, History()),
                run.policy,
            )
            for name, events in run.events.items()
        ]
        _compare_flavors(baseline, histories, run)
        mismatches = {} if is_accepted else dict(_mismatches(baseline, histories, verdicts))
        problems = [*_why_nothing_is_judged(xml_dir, run, verdicts), *mismatches.values()]
        for problem in problems:
            warn(problem)
        problems = [*run.folder.problems, *problems]
        show_verdicts(verdicts, only_warns, warn_only, problems, as_json)
        if output_benchmark:
            entries = github.benchmark_entries(verdicts)
            write_file(output_benchmark, json.dumps(entries, indent=2).encode() + b"\n")
        if save_baseline and run.events:
            kept = [verdict for verdict in verdicts if verdict.flavor not in mismatches]
            _save(save_baseline, histories, run, kept, is_accepted, newest_time)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not warn_only and problems:
        raise typer.Exit(BAD_INPUT)
    if not only_warns and any(verdict.failed for verdict in verdicts):
        raise typer.Exit(CHECK_FAILED)


def _why_nothing_is_judged(
    xml_dir: Path, run: ci_run.CiRun, verdicts: list[Verdict]
) -> Iterator[str]:
    if not verdicts:
        yield f"no JUnit reports to judge in {str(xml_dir)!r}"
    # A shard that is gated by itself may be empty.
    elif run.policy.require_all_shards and not any(verdict.passed for verdict in verdicts):
        yield f"no test in {str(xml_dir)!r} passed with a time, so there is nothing to judge"


def _mismatches(
    baseline: str | None, histories: dict[str, History], verdicts: list[Verdict]
) -> Iterator[tuple[str, str]]:
    """The flavors that compared nothing though it is not their first run, each with the cause."""
    remedy = "if the new names are meant, pass --warn-only until main has saved them"
    absent = sorted(histories.keys() - {verdict.flavor for verdict in verdicts})
    for each in verdicts:
        if not each.has_baseline:
            if name := next((name for name in absent if is_spelled_alike(name, each.flavor)), None):
                yield each.flavor, f"{baseline} has {each.flavor!r} as {name!r}; {remedy}"
        elif not each.compared and not each.incomplete:
            yield each.flavor, f"{baseline} has {each.flavor!r}, but none of its tests; {remedy}"


def _compare_flavors(
    baseline: str | None, histories: dict[str, History], run: ci_run.CiRun
) -> None:
    if unknown := ", ".join(sorted(run.events.keys() - histories.keys())):
        where = f"{baseline} has none yet" if baseline else "--baseline is not given"
        warn(f"no baseline for {unknown}: {where}")
    if absent := ", ".join(sorted(histories.keys() - run.events.keys())):
        warn(f"the baseline has {absent}, but this run has no such reports")


def _without_future(histories: dict[str, History], newest_time: float) -> dict[str, History]:
    for flavor, history in histories.items():
        if ahead := [run.time for run in history.runs if run.time > newest_time]:
            warn(f"a run of {flavor} is left out: it is dated {format_time(ahead[0])}")
    return {flavor: history.until(newest_time) for flavor, history in histories.items()}


def _save(
    path: Path,
    histories: dict[str, History],
    run: ci_run.CiRun,
    verdicts: list[Verdict],
    is_accepted: bool,
    newest_time: float,
) -> None:
    if not run.context.enters_baseline:
        # Nobody expects it of a pull request.
        if run.only_warns or run.context.github_event == "push":
            warn(f"the baseline is not saved: {run.why_not_kept()}")
        return
    readable = {
        each.flavor: run.events[each.flavor]
        for each in verdicts
        if not any(event.corrupt for event in run.events[each.flavor])
    }
    failed = [each for each in verdicts if each.flavor in readable and each.gated and each.slower]
    failures = {} if is_accepted else {each.flavor: each.slower for each in failed}
    if readable or histories:
        save_baselines(path, histories, readable, failures, newest_time)
        tell_workflow("saved=true")
    if failures:
        warn(
            f"this run of {', '.join(failures)} is kept as history only. Its slowdown is accepted "
            f"once {LANDED_RUNS} runs in a row over {LANDED_HOURS} hours have had it, or at once "
            "with --warn-only"
        )
