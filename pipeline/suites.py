"""One flavor's runs on main, as the pipeline's state. Its stored form is the baseline itself."""

import hashlib
import logging
import math
from functools import cached_property
from statistics import fmean, median

from goodstream.accounting.options import AccountOptions
from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.history import History, RunTotal
from goodstream.pipeline.tick import Finding
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_FLAVOR_BYTES
from goodstream.protos.stream_pb2 import Report
from goodstream.protos.suite_pb2 import SuiteFigures, SuiteSnapshot
from goodstream.protos.versions import SUITE_SNAPSHOT_VERSION
from goodstream.storage import layout
from goodstream.storage.snapshots import parse_snapshot

_log = logging.getLogger(__name__)

# A flavor changes a few times a day, but may be restored from its bytes for every tick. Ticks
# need only the totals, so those of each flavor's last baseline are remembered with its digest.
_last_totals: dict[str, tuple[bytes, list[RunTotal]]] = {}


class SuiteHistory:
    """The account of a flavor. `stored` may also be a plain MaxText baseline."""

    SNAPSHOTS = layout.SUITES
    backup_name = staticmethod(layout.baseline)

    @staticmethod
    def live_key(stored_snapshot: bytes) -> str | None:
        """The flavor, if more ticks were due."""
        snapshot = parse_snapshot(SuiteSnapshot, stored_snapshot)
        return snapshot.flavor if _has_runs(snapshot) else None

    def __init__(self, key: str, options: AccountOptions, stored: bytes | None = None) -> None:
        self._flavor = key
        self._windows_seconds = options.windows_seconds
        self._history_seconds = options.history_seconds
        self._last_that_fitted = stored
        # Both are None while they are out of date.
        self._stored = stored
        self._totals = None if stored is None else self._totals_of(stored)

    def add(self, batch: EventBatch) -> None:
        if self._history.add([batch.ci_shard]):
            self._stored = self._totals = None

    def tick(self, as_of: float) -> SuiteSnapshot | None:
        past = [total for total in self._current_totals() if total.time <= as_of]
        if not past:
            return None
        return SuiteSnapshot(
            version=SUITE_SNAPSHOT_VERSION,
            flavor=self._flavor,
            as_of=as_of,
            last_run_at=past[-1].time,
            windows={
                window: _figures([total for total in past if total.time > as_of - window])
                for window in self._windows_seconds
            },
        )

    def report(self, as_of: float) -> Finding:
        """It wants its backup at once: that is the baseline, which the next CI run reads."""
        snapshot = self.tick(as_of)
        if snapshot is None:
            return Finding(idle=self.is_idle(as_of))
        return Finding(
            Report(suite=snapshot), idle=self.is_idle(as_of), is_live=_has_runs(snapshot)
        )

    def is_idle(self, as_of: float) -> bool:
        """Once every window is empty, the figures stay as they are."""
        start = as_of - max(self._windows_seconds)
        return all(total.time <= start for total in self._current_totals())

    def dump(self) -> bytes:
        if self._stored is None:
            try:
                self._stored = self._dump(self._history)
            except ValueError as error:
                _log.error("the newest run of %r is left out: %s", self._flavor, error)
                self._stored = self._last_that_fitted or self._dump(History())
                del self._history
                self._totals = None
            self._last_that_fitted = self._stored
        return self._stored

    def _dump(self, history: History) -> bytes:
        return dump_baseline({self._flavor: history}, self._history_seconds, MAX_FLAVOR_BYTES)

    @cached_property
    def _history(self) -> History:
        stored = {} if self._stored is None else load_baseline(self._stored)
        return stored.get(self._flavor, History())

    def _current_totals(self) -> list[RunTotal]:
        if self._totals is None:
            self._totals = self._history.totals()
        return self._totals

    def _totals_of(self, stored: bytes) -> list[RunTotal]:
        digest = hashlib.sha256(stored).digest()
        last = _last_totals.get(self._flavor)
        if last is None or last[0] != digest:
            last = _last_totals[self._flavor] = digest, self._history.totals()
        return last[1]


def _has_runs(snapshot: SuiteSnapshot) -> bool:
    return any(each.runs or each.incomplete_runs for each in snapshot.windows.values())


def _figures(totals: list[RunTotal]) -> SuiteFigures:
    seconds = [total.seconds for total in totals if total.seconds is not None]
    figures = SuiteFigures(runs=len(seconds), incomplete_runs=len(totals) - len(seconds))
    if seconds:
        figures.last_seconds = seconds[-1]
        figures.mean_seconds = fmean(seconds)
        figures.median_seconds = median(seconds)
        # By nearest rank, so it is the duration of a real run.
        figures.p95_seconds = sorted(seconds)[math.ceil(len(seconds) * 95 / 100) - 1]
    return figures
