"""The figures of any period, whichever runs it holds. Windows, curves and charts all come here."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from goodstream.accounting import categories
from goodstream.accounting.failures.disruptions import Failures
from goodstream.accounting.rows import NEVER_MS, Row, divide
from goodstream.accounting.runs.run import Run
from goodstream.accounting.windows.figures import add_slice_efficiency, figures_of
from goodstream.accounting.windows.names import with_few_names
from goodstream.accounting.windows.tally import Band, Tally, beside_other_runs, elapsed_ms
from goodstream.protos.snapshot_pb2 import Figures


class Periods:
    """Answers for the periods from one of some times to another, or to NEVER_MS."""

    def __init__(
        self,
        bands: list[Band],
        closed: list[Row],
        times_ms: Iterable[int],
        failures: Failures,
        ideal_ms: float | None,
    ) -> None:
        """
        Args:
            bands: cut at those times, and at the present run's `slices_since_ms`.
            closed: the tallies of the runs before them.
            failures: the present run's. Likewise its ideal step time.
        """
        self.bands, self.run, self.failures, self.ideal_ms = (
            bands,
            bands[-1].run,
            failures,
            ideal_ms,
        )
        edges_ms = sorted({*times_ms, *(band.end_ms for band in bands), bands[0].start_ms})
        self._places = {ms: place for place, ms in enumerate(edges_ms)}
        present: list[Tally] = [Counter() for _ in edges_ms]
        earlier: list[Tally] = [Counter() for _ in edges_ms]
        for tally, rows in zip(earlier, divide(closed, edges_ms), strict=False):
            for row in rows:
                tally[row.category] += row.amount
        for band in bands:
            if band.run is self.run:
                present[self._places[band.end_ms]] = band.tally
            else:
                earlier[self._places[band.end_ms]] = beside_other_runs(band.tally)
        # By place, the tally up to that edge.
        self._present, self._earlier = list(accumulate(present)), list(accumulate(earlier))
        self._slices_ms = slices_since_ms(self.run)

    def tally(self, since_ms: int, until_ms: int = NEVER_MS) -> Tally:
        """Of the present run."""
        return self._present[self._places[until_ms]] - self._present[self._places[since_ms]]

    def figures(self, since_ms: int, until_ms: int = NEVER_MS) -> Figures:
        tally = self.tally(since_ms, until_ms)
        earlier = self._earlier[self._places[until_ms]] - self._earlier[self._places[since_ms]]
        if earlier:
            own = beside_other_runs(tally) if elapsed_ms(earlier) else tally
            tally = with_few_names(own + earlier)
        figures = figures_of(tally, self.ideal_ms)
        if self._slices_ms is not None and self._present[-1][categories.AVAILABLE_SLICES]:
            add_slice_efficiency(figures, self.tally(max(since_ms, self._slices_ms), until_ms))
        return figures


def slices_since_ms(run: Run) -> int | None:
    """When the run's slices were first counted, if they ever were."""
    for attempt in run.attempts:
        if not attempt.HasField("slices_since_ms"):
            return run.start_ms
        if attempt.slices_since_ms >= 0:
            return attempt.slices_since_ms
    return None
