"""`goodstream publish-tests`"""

from collections.abc import Mapping
from contextlib import closing
from typing import Annotated

import typer

from goodstream.ci.baseline import dump_baseline
from goodstream.ci.history import History
from goodstream.ci.junit.report import JUnitFile
from goodstream.ci.runs import Run
from goodstream.cli import ci_run
from goodstream.cli.arguments import DESTINATION_VARIABLES
from goodstream.cli.errors import BAD_INPUT, UsageError, warn
from goodstream.common.formatting import printable
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_FLAVOR_BYTES
from goodstream.trainers.delivery.destination import DestinationError, open_destination

_SEND_TIMEOUT_SECONDS = 60


def publish_tests(
    xml_dir: ci_run.XmlDir,
    destination: Annotated[
        str,
        typer.Option(
            envvar=DESTINATION_VARIABLES,
            help="projects/P/topics/T, or a file.",
        ),
    ],
    expected_shards: ci_run.ExpectedShards = None,
    flavor: ci_run.Flavor = None,
    run_time: ci_run.RunTime = None,
    config: ci_run.Config = None,
) -> None:
    """Publish a CI run's test durations."""
    try:
        target = open_destination(destination)
    except ValueError as error:
        raise UsageError(str(error)) from None
    run = ci_run.read_ci_run(xml_dir, flavor, expected_shards, run_time, config)
    run.refuse_if_ahead()
    if not run.events:
        raise UsageError(f"no JUnit reports to publish in {str(xml_dir)!r}")
    for name, flavor_events in run.events.items():
        _check_size(name, flavor_events)

    with closing(target):
        for name, flavor_events in run.events.items():
            try:
                for event in flavor_events:
                    target.send(EventBatch(ci_shard=event), _SEND_TIMEOUT_SECONDS)
            except DestinationError as error:
                raise UsageError(str(error)) from None
            print(f"{printable(name)}: {_summary(run.folder.flavors[name], expected_shards)}")
    if not run.context.enters_baseline:
        warn(f"the baseline will not change: {run.why_not_kept()}")
    if run.folder.problems:
        raise typer.Exit(BAD_INPUT)


def _check_size(flavor: str, events: list[EventBatch.CiShard]) -> None:
    try:
        dump_baseline({flavor: History([Run.of(events)])}, max_bytes=MAX_FLAVOR_BYTES)
    except ValueError as error:
        raise UsageError(f"the pipeline cannot keep {flavor}: {error}") from None


def _summary(shards: Mapping[str, JUnitFile | None], expected_shards: int | None) -> str:
    if None in shards.values():
        return "a report is corrupt, so this run stays out of the baseline"
    tests = [test for file in shards.values() if file for test in file.passed.values()]
    count = len(shards)
    of_expected = f" of {expected_shards}" if expected_shards else ""
    plural = "" if (expected_shards or count) == 1 else "s"
    return (
        f"published {count}{of_expected} shard{plural}, "
        f"{sum(test.cases for test in tests):,} passed "
        f"in {sum(test.seconds for test in tests):,.2f} s"
    )
