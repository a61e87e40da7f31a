"""The batch job that rebuilds every ledger in a bucket."""

from collections.abc import Iterator

import apache_beam as beam
import orjson
from apache_beam.metrics.metric import Metrics
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.transforms.combiners import ToList

from goodstream.pipeline.repair.held import find_held
from goodstream.pipeline.repair.rebuild import Outcome, Rebuilder, all_jobs
from goodstream.storage.bucket import open_bucket

# Beside the copies. It has each job's `Outcome`.
REPORT = "report.jsonl"


def build(pipeline: beam.Pipeline, rebuilder: Rebuilder) -> beam.Pipeline:
    (
        pipeline
        | "Start" >> beam.Impulse()
        | "ListJobs" >> beam.FlatMap(_list_jobs, rebuilder.location)
        # Without it, the worker that lists the jobs would also rebuild them all.
        | "Spread" >> beam.Reshuffle()
        | "Rebuild" >> beam.Map(_rebuild, rebuilder)
        | "Gather" >> ToList()
        | "WriteReport" >> beam.Map(_write_report, rebuilder)
    )
    return pipeline


def run_here(rebuilder: Rebuilder, options: PipelineOptions) -> list[Outcome]:
    # A bucket that cannot be written fails now, and not once every job has been counted.
    _write_report([], rebuilder)
    # Plain DirectRunner might choose Prism, and download it.
    build(beam.Pipeline(FnApiRunner(), options), rebuilder).run().wait_until_finish()
    report = open_bucket(rebuilder.location).read(rebuilder.copies + REPORT) or b""
    return [Outcome(**orjson.loads(line)) for line in report.splitlines()]


def _list_jobs(_: bytes, location: str) -> Iterator[tuple[str, list[str]]]:
    bucket = open_bucket(location)
    held = find_held(bucket)
    for job in all_jobs(bucket):
        yield job, held.get(job, [])


def _rebuild(job_and_held: tuple[str, list[str]], rebuilder: Rebuilder) -> bytes:
    outcome = rebuilder.rebuild(*job_and_held)
    Metrics.counter("goodstream", "jobs_rebuilt" if outcome.is_rebuilt else "jobs_refused").inc()
    return orjson.dumps(outcome._asdict(), option=orjson.OPT_APPEND_NEWLINE)


def _write_report(lines: list[bytes], rebuilder: Rebuilder) -> None:
    open_bucket(rebuilder.location).write(rebuilder.copies + REPORT, b"".join(sorted(lines)))
