"""`goodstream gate`"""

import json
import os
import time
from pathlib import Path
from typing import Annotated

import typer

from goodstream.ci.gate import github
from goodstream.ci.gate.storage import read_baselines, save_baselines, write_file
from goodstream.ci.gate.verdict import judge
from goodstream.ci.history import History
from goodstream.ci.runs import Run
from goodstream.cli import ci_run
from goodstream.cli.errors import BAD_INPUT, CHECK_FAILED, UsageError, warn
from goodstream.cli.gate_view import show_verdicts, tell_workflow
from goodstream.protos.formatting import format_time
from goodstream.protos.limits import MAX_RUN_AHEAD_SECONDS


def gate(
    xml_dir: ci_run.XmlDir,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_BUCKET", help="A baseline file, gs://bucket or folder."),
    ] = None,
    warn_only: Annotated[bool, typer.Option("--warn-only", help="Report, but exit 0.")] = False,
    save_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the baseline with this run added.")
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
    newest_time = time.time() + MAX_RUN_AHEAD_SECONDS
    only_warns = warn_only or run.only_warns
    problems = run.folder.problems
    if not run.events:
        problems = [*problems, f"no JUnit reports to judge in {str(xml_dir)!r}"]
        warn(problems[-1])
    try:
        histories = read_baselines(baseline, run.events, warn) if baseline else {}
        histories = _without_future(histories, newest_time)
        verdicts = [
            judge(
                name,
                run.folder.flavors[name],
                Run.of(events),
                histories.get(name, History()),
                run.policy,
            )
            for name, events in run.events.items()
        ]
        _compare_flavors(baseline, histories, run)
        show_verdicts(verdicts, only_warns, problems, as_json, os.environ)
        if output_benchmark:
            entries = github.benchmark_entries(verdicts)
            write_file(output_benchmark, json.dumps(entries, indent=2).encode() + b"\n")
        if save_baseline and run.events:
            _save(save_baseline, histories, run, newest_time)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not only_warns and problems:
        raise typer.Exit(BAD_INPUT)
    if not only_warns and any(verdict.failed for verdict in verdicts):
        raise typer.Exit(CHECK_FAILED)


def _compare_flavors(
    baseline: str | None, histories: dict[str, History], run: ci_run.CiRun
) -> None:
    if unknown := ", ".join(sorted(run.events.keys() - histories.keys())):
        where = "--baseline is not given"
        if baseline:
            exists = "://" in baseline or Path(baseline).expanduser().exists()
            where = f"{baseline} has none" if exists else f"{baseline} does not exist"
        warn(f"no baseline for {unknown}: {where}")
    if absent := ", ".join(sorted(histories.keys() - run.events.keys())):
        warn(f"the baseline has {absent}, but this run has no such reports")


def _without_future(histories: dict[str, History], newest_time: float) -> dict[str, History]:
    for flavor, history in histories.items():
        if ahead := [run.time for run in history.runs if run.time > newest_time]:
            warn(f"a run of {flavor} is left out: it is dated {format_time(ahead[0])}")
    return {flavor: history.until(newest_time) for flavor, history in histories.items()}


def _save(path: Path, histories: dict[str, History], run: ci_run.CiRun, newest_time: float) -> None:
    if not run.context.enters_baseline:
        if run.only_warns:
            warn(f"the baseline is not saved: {run.why_not_kept()}")
        return
    readable = {
        name: events
        for name, events in run.events.items()
        if not any(event.corrupt for event in events)
    }
    if readable or histories:
        save_baselines(path, histories, readable, newest_time)
        tell_workflow("saved=true", os.environ)
