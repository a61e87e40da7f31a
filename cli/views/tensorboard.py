"""Goodput curves as TensorBoard scalars, under ml-goodput-measurement's tags."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath

from tensorboardX import SummaryWriter

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.windows.curves import Sample
from goodstream.cli.errors import UsageError
from goodstream.common.formatting import format_window
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout

# TensorBoard keeps 1,000 points a curve.
_SAMPLES = 1_000
_SUFFIX = ".goodstream"


def export_curves(folder: Path, jobs: Sequence[tuple[Ledger, JobSnapshot]]) -> None:
    """A run for each job, in `<folder>/<job>/goodput`. An earlier export there is replaced."""
    for ledger, snapshot in jobs:
        run = folder.absolute() / PurePosixPath(layout.job_snapshot(snapshot.job)).stem / "goodput"
        try:
            for earlier in run.glob(f"events.out.tfevents.*{_SUFFIX}"):
                earlier.unlink()
            with closing(SummaryWriter(str(run), filename_suffix=_SUFFIX)) as writer:
                for sample in ledger.curves(snapshot.windows, _SAMPLES):
                    for tag, percent in _scalars(sample, snapshot):
                        writer.add_scalar(tag, percent, sample.surviving_step, sample.end)
        except OSError as error:
            raise UsageError(f"--tensorboard-dir: cannot write {run}: {error.strerror}") from None


def _scalars(sample: Sample, snapshot: JobSnapshot) -> Iterator[tuple[str, float]]:
    run = sample.cumulative
    if not run.elapsed_seconds or not snapshot.cumulative.HasField("goodput_percent"):
        return
    yield "goodput/goodput", run.goodput_percent
    for size, figures in sample.windows.items():
        if figures.elapsed_seconds:
            yield f"goodput/last_{format_window(size)}", figures.goodput_percent
    for cause in snapshot.cumulative.badput_seconds:
        yield (
            f"badput/{cause.lower()}",
            100 * run.badput_seconds.get(cause, 0) / run.elapsed_seconds,
        )
    for name in snapshot.cumulative.custom_badput_seconds:
        tag = "badput/custom_badput_events/" + re.sub(r"[^-\w.]", "_", name)
        yield tag, 100 * run.custom_badput_seconds.get(name, 0) / run.elapsed_seconds
