"""Gauges as Prometheus's text, byte for byte as `prometheus_client` writes them.

The library checks and escapes every name and label of every sample, which alone would take most
of a second for 500 jobs. Jobs have the same series, so it is given each series once and each
job's name once, and their lines are put together from its answers.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from goodstream.analysis.metrics import Metric, Value

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_INFO = "goodstream_job_info"
_NOT_IN_A_NAME = re.compile(r"\W", re.ASCII)


class _Series(NamedTuple):
    # Of its whole metric, which must stand together.
    lines: list[str]
    # Its text on either side of the subject's label.
    before: str
    after: str


class Exposition:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}
        self._series: dict[tuple[str, tuple[str, ...]], _Series] = {}

    def add(self, values: Iterable[Value], label: str, subject: str) -> None:
        """The values of one job, flavor or pipeline, which `label` names."""
        _, series = _written("any", "", {label: subject})
        named = series.removeprefix("any{").removesuffix("}")
        for metric, labels, number in values:
            key = metric.name, labels
            if key not in self._series:
                self._series[key] = self._new_series(metric, labels, label)
            lines, before, after = self._series[key]
            text = floatToGoString(number)  # type: ignore[no-untyped-call]
            lines.append(f"{before}{named}{after} {text}\n")

    def add_info(self, job: str, labels: Mapping[str, str]) -> None:
        """A series by which a query can give any other of the job's its labels."""
        named = {f"label_{_NOT_IN_A_NAME.sub('_', key)}": labels[key] for key in sorted(labels)}
        header, series = _written(_INFO, "1, with the job's labels.", {"job_name": job, **named})
        self._lines.setdefault(_INFO, [header]).append(f"{series} 1.0\n")

    def text(self) -> bytes:
        return "".join(map("".join, self._lines.values())).encode()

    def _new_series(self, metric: Metric, labels: tuple[str, ...], subject_label: str) -> _Series:
        pairs = {subject_label: "", **dict(zip(metric.labels, labels, strict=True))}
        header, series = _written(metric.prometheus_name, metric.description, pairs)
        before, _, after = series.partition(f'{subject_label}=""')
        return _Series(self._lines.setdefault(metric.name, [header]), before, after)


@dataclass
class _Only(Collector):
    family: GaugeMetricFamily

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return [self.family]


def _written(name: str, description: str, labels: dict[str, str]) -> tuple[str, str]:
    """A gauge's HELP and TYPE lines, and one series without its value."""
    family = GaugeMetricFamily(name, description, labels=list(labels))
    family.add_metric(list(labels.values()), 0)
    header, _, series = generate_latest(_Only(family)).decode().rpartition(" ")[0].rpartition("\n")
    return header + "\n", series
