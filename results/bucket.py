"""Reads the pipeline's results back from the bucket."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from typing import TypeVar

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.ci.history import History
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.results.snapshots import parse_snapshot
from goodstream.transport import layout
from goodstream.transport.bucket import BucketError, open_bucket

Stored = TypeVar("Stored")

_PARALLEL_READS = 8


class Results:
    """Every method raises BucketError if the bucket or an object in it cannot be read."""

    def __init__(self, location: str) -> None:
        self._bucket = open_bucket(location)
        self._on_damage: Callable[[str], None] | None = None

    def tolerant(self, on_damage: Callable[[str], None]) -> "Results":
        """The same bucket, where a damaged object is reported and skipped."""
        results = copy(self)
        results._on_damage = on_damage
        return results

    def job(self, name: str) -> JobSnapshot | None:
        return self._read(layout.job_snapshot(name.strip()), partial(parse_snapshot, JobSnapshot))

    def jobs(self) -> list[JobSnapshot]:
        found = self._read_all(layout.JOBS, partial(parse_snapshot, JobSnapshot))
        return sorted(found, key=lambda each: each.job)

    def suites(self) -> list[SuiteSnapshot]:
        return self._read_all(layout.SUITES, partial(parse_snapshot, SuiteSnapshot))

    def health(self) -> Health | None:
        return self._read(layout.HEALTH, partial(parse_snapshot, Health))

    def ledger(self, job: str) -> Ledger | None:
        return self._read(layout.ledger(job), partial(Ledger, job, AccountOptions()))

    def baselines(self) -> dict[str, History]:
        """By flavor."""
        # It brings pydantic, which `status` can do without.
        from goodstream.ci.baseline import load_baseline

        found = self._read_all(layout.BASELINES, load_baseline)
        return {flavor: history for each in found for flavor, history in each.items()}

    def _read_all(self, prefix: str, parse: Callable[[bytes], Stored]) -> list[Stored]:
        names = self._bucket.list(prefix)
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            found = list(pool.map(lambda name: self._read(name, parse), names))
        return [each for each in found if each is not None]

    def _read(self, name: str, parse: Callable[[bytes], Stored]) -> Stored | None:
        data = self._bucket.read(name)
        try:
            return None if data is None else parse(data)
        except ValueError as error:
            message = f"cannot use {name} in {self._bucket.location}: {error}"
            if self._on_damage is None:
                raise BucketError(message) from None
            self._on_damage(message)
            return None
