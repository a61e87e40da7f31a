"""`goodstream gate`"""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from goodstream.ci.gate import github
from goodstream.ci.gate.policy import load_policy
from goodstream.ci.gate.storage import read_baselines, save_baselines, write_file
from goodstream.ci.gate.verdict import judge
from goodstream.ci.history import History
from goodstream.ci.runs import Run
from goodstream.ci.shard import feeds_baseline
from goodstream.cli import ci_run
from goodstream.cli.errors import BAD_INPUT, CHECK_FAILED, UsageError, warn
from goodstream.cli.gate_view import show_verdicts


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
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The policy, in TOML.", show_default="pyproject.toml"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fail if tests are slower than main's recent runs can explain."""
    run = ci_run.read_ci_run(xml_dir, flavor, expected_shards, run_time)
    only_warns = warn_only or run.context.only_warns
    problems = run.folder.problems
    if not run.events:
        problems = [*problems, f"no JUnit reports to judge in {str(xml_dir)!r}"]
        warn(problems[-1])
    try:
        policy = load_policy(config)
        histories = read_baselines(baseline, run.events, warn) if baseline else {}
        verdicts = [
            judge(
                name,
                run.folder.flavors[name],
                Run.of(events),
                histories.get(name, History()),
                policy,
            )
            for name, events in run.events.items()
        ]
        _compare_flavors(baseline, histories, run)
        show_verdicts(verdicts, only_warns, problems, as_json, os.environ)
        if output_benchmark:
            entries = github.benchmark_entries(verdicts)
            write_file(output_benchmark, json.dumps(entries, indent=2).encode() + b"\n")
        if save_baseline and run.events:
            _save(save_baseline, histories, run)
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


def _save(path: Path, histories: dict[str, History], run: ci_run.CiRun) -> None:
    if not all(feeds_baseline(first) for first, *_ in run.events.values()):
        if run.context.only_warns:
            warn("the baseline is not saved: only scheduled runs on refs/heads/main enter it")
        return
    readable = {
        name: events
        for name, events in run.events.items()
        if not any(event.corrupt for event in events)
    }
    if readable or histories:
        save_baselines(path, histories, readable)
