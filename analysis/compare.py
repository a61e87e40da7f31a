"""Two jobs' runs side by side."""

from dataclasses import asdict, dataclass

from goodstream.analysis.words import format_goodput, goodput_of, in_words
from goodstream.common.formatting import format_duration
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot

GOODPUT, STEP_TIME, DISRUPTIONS = "goodput_percent", "step_seconds", "disruptions_a_day"
_WORDS = {GOODPUT: "Goodput", STEP_TIME: "Step time", DISRUPTIONS: "Disruptions a day"}


@dataclass(frozen=True)
class Difference:
    """Attributes:

    measure: one of the three above, or a cause, whose values are percentages of elapsed time.
    difference: the second less the first. For the step time, in percent of the first.
    """

    measure: str
    first: float | None
    second: float | None
    difference: float | None

    def in_words(self) -> tuple[str, str, str, str]:
        """The same four, as a table shows them."""
        unit = {STEP_TIME: "%", DISRUPTIONS: ""}.get(self.measure, " points")
        # Disruptions are rare enough to need another decimal.
        places = 2 if self.measure == DISRUPTIONS else 1
        return (
            _WORDS.get(self.measure) or in_words(self.measure),
            self._value_in_words(self.first, places),
            self._value_in_words(self.second, places),
            "-" if self.difference is None else f"{self.difference:+z,.{places}f}{unit}",
        )

    def _value_in_words(self, value: float | None, places: int) -> str:
        if value is None:
            return "-"
        if self.measure == STEP_TIME:
            return format_duration(value)
        return f"{value:,.{places}f}" + "%" * (self.measure != DISRUPTIONS)


@dataclass(frozen=True)
class Comparison:
    first: JobSnapshot
    second: JobSnapshot
    goodput: Difference
    # The largest first, where the step time weighs the points of time that the slower job loses.
    # Disruptions have no such scale, and come last.
    differences: list[Difference]

    @property
    def jobs(self) -> tuple[JobSnapshot, JobSnapshot]:
        return self.first, self.second

    def goodput_in_words(self) -> tuple[str, str, str, str]:
        measure, _, _, difference = self.goodput.in_words()
        first, second = (format_goodput(each.cumulative) for each in self.jobs)
        return measure, first, second, difference

    def as_dict(self) -> dict[str, object]:
        return {
            "jobs": [self.first.job, self.second.job],
            GOODPUT: [self.goodput.first, self.goodput.second],
            "goodput_is_upper_bound": [e.cumulative.goodput_is_upper_bound for e in self.jobs],
            "differences": [asdict(each) for each in self.differences],
        }


def compare(first: JobSnapshot, second: JobSnapshot) -> Comparison:
    runs = one, other = first.cumulative, second.cumulative
    causes = sorted({*one.badput_seconds, *other.badput_seconds})
    weighed = [
        _between(cause, *(_rate(100 * run.badput_seconds.get(cause, 0), run) for run in runs))
        for cause in causes
    ]
    slower = None
    if one.step_seconds and other.step_seconds:
        slower = round(100 * other.step_seconds / one.step_seconds - 100, 4)
    weighed.append(
        Difference(STEP_TIME, one.step_seconds or None, other.step_seconds or None, slower)
    )
    step_points = _points_lost_to_slower_steps(one, other)
    weighed.sort(key=lambda e: -step_points if e.measure == STEP_TIME else -abs(e.difference or 0))
    return Comparison(
        first,
        second,
        _between(GOODPUT, *map(goodput_of, runs)),
        [*weighed, _between(DISRUPTIONS, *(_rate(86_400 * e.disruptions, e) for e in runs))],
    )


def _points_lost_to_slower_steps(one: Figures, other: Figures) -> float:
    quicker, slower = sorted((one, other), key=lambda each: each.step_seconds)
    if not quicker.step_seconds:
        return 0
    return slower.goodput_percent * (1 - quicker.step_seconds / slower.step_seconds)


def _rate(amount: float, run: Figures) -> float | None:
    return round(amount / run.elapsed_seconds, 4) if run.elapsed_seconds else None


def _between(measure: str, first: float | None, second: float | None) -> Difference:
    difference = None if first is None or second is None else round(second - first, 4)
    return Difference(measure, first, second, difference)
