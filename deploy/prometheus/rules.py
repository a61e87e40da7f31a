"""The alerts as a Prometheus rule file."""

import textwrap

from goodstream.analysis.metrics import DAMAGED, SUBJECT_LABELS
from goodstream.deploy.alerts import Alert, alerts
from goodstream.deploy.promql import PROMETHEUS

_MIN_GOODPUT_PERCENT = 80
_DAMAGED = Alert(
    "damaged-objects",
    "damaged objects",
    "WARNING",
    f"max by (kind) (last_over_time({DAMAGED.prometheus_name}[10m])) > 0",
    "A snapshot is damaged or of a newer version, so no other alert covers it. "
    "`goodstream status` names it.",
    wait_minutes=5,
)

_FILE = """\
# Written by `python -m goodstream.deploy.prometheus`. See docs/metrics.md.
groups:
  - name: goodstream
    rules:
"""
_RULE = """\
      - alert: Goodstream{name}
        expr: >-
{query}
        for: {wait_minutes}m
        labels:
          severity: {severity}
        annotations:
          summary: "goodstream: {summary}"
          description: >-
{advice}
"""


def rules_yaml() -> str:
    return _FILE + "".join(map(_rule, [*alerts(PROMETHEUS, _MIN_GOODPUT_PERCENT), _DAMAGED]))


def _rule(alert: Alert) -> str:
    subjects = [label for label in SUBJECT_LABELS.values() if f"by ({label})" in alert.query]
    return _RULE.format(
        name=alert.key.title().replace("-", ""),
        query=_folded(alert.query, 10),
        wait_minutes=alert.wait_minutes,
        severity=alert.severity.lower(),
        summary=": ".join([alert.title, *(f"{{{{ $labels.{label} }}}}" for label in subjects)]),
        advice=_folded(alert.advice, 12),
    )


def _folded(text: str, indent: int) -> str:
    lines = textwrap.fill(text, 88, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent(lines, " " * indent)
