"""What `gate` and `publish-tests` share: a CI run's JUnit files, and the flags about them."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from goodstream.ci.context import only_warns, run_context
from goodstream.ci.gate.policy import Policy, load_policy
from goodstream.ci.junit.events import shard_events
from goodstream.ci.junit.folder import JUnitFolder, read_junit_folder
from goodstream.cli.arguments import parse_time
from goodstream.cli.errors import UsageError, warn
from goodstream.common.formatting import format_time
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_RUN_AHEAD_SECONDS

XmlDir = Annotated[Path, typer.Argument(help="A folder of JUnit XML reports, or one report.")]
ExpectedShards = Annotated[
    int | None,
    typer.Option(min=1, help="Shards of each flavor.", show_default="as in its earlier runs"),
]
Flavor = Annotated[
    str | None,
    typer.Option(help="The flavor of files not named test-results-<flavor>-<shard>.xml."),
]
RunTime = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="Epoch seconds or RFC 3339. Outside GitHub Actions it identifies the run.",
        show_default="now",
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The settings, in TOML.", show_default="pyproject.toml"),
]


@dataclass(frozen=True)
class CiRun:
    policy: Policy
    context: EventBatch.CiShard
    folder: JUnitFolder
    # By flavor.
    events: dict[str, list[EventBatch.CiShard]]

    @property
    def only_warns(self) -> bool:
        return only_warns(self.context, os.environ, self.policy)

    @property
    def has_landed(self) -> bool:
        """Whether the run is known to be main's. Outside GitHub Actions it may be a change's."""
        return self.context.enters_baseline and bool(self.context.github_event)

    def why_not_kept(self) -> str:
        """For a run that does not enter the baseline."""
        events = " or ".join(self.policy.baseline_events)
        branch = self.policy.baseline_branch or "the default branch"
        return (
            f"only {events} runs on {branch} enter it; "
            "the settings baseline_events and baseline_branch change that"
        )

    def refuse_if_ahead(self) -> None:
        """Such a run would be main's last one until its day came."""
        if self.context.run_micros / 1e6 > time.time() + MAX_RUN_AHEAD_SECONDS:
            date = format_time(self.context.run_micros / 1e6)
            raise UsageError(f"--run-time {date} is in the future, so the run cannot be kept")


def read_ci_run(
    xml_dir: Path,
    flavor: str | None,
    expected_shards: int | None,
    run_time: str | None,
    config: Path | None,
) -> CiRun:
    """Names on stderr the files that it cannot use."""
    run_seconds = None if run_time is None else parse_time(run_time, "--run-time")
    try:
        policy = load_policy(config)
        context = run_context(os.environ, policy, time.time(), run_seconds)
        folder = read_junit_folder(xml_dir, flavor)
        events = {
            name: shard_events(name, shards, context, expected_shards)
            for name, shards in folder.flavors.items()
        }
    except ValueError as error:
        raise UsageError(str(error)) from None
    for path in folder.ignored:
        warn(f"{str(path)!r} is left out: it is not JUnit XML")
    for problem in folder.problems:
        warn(problem)
    return CiRun(policy, context, folder, events)
