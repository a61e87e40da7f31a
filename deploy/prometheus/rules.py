"""The alerts as a Prometheus rule file."""

from typing import Any

import yaml  # type: ignore[import-untyped]

from goodstream.alerting.alert import Alert
from goodstream.alerting.conditions import ALERTS, DEFAULT_MIN_GOODPUT_PERCENT
from goodstream.analysis.promql import PROMETHEUS

_HEADER = "# Written by `python -m goodstream.deploy.prometheus`. See docs/metrics.md.\n"


def rules_yaml() -> str:
    group = {"name": "goodstream", "rules": [_rule(alert) for alert in ALERTS.values()]}
    return _HEADER + str(yaml.safe_dump({"groups": [group]}, sort_keys=False))


def _rule(alert: Alert) -> dict[str, Any]:
    rule = alert.rule(PROMETHEUS, DEFAULT_MIN_GOODPUT_PERCENT)
    about = f": {{{{ $labels.{rule.label} }}}}" if rule.label else ""
    return {
        "alert": f"Goodstream{alert.key.title().replace('-', '')}",
        "expr": rule.query,
        "for": f"{rule.wait_minutes}m",
        "labels": {"severity": alert.severity.lower()},
        "annotations": {"summary": f"goodstream: {alert.title}{about}", "description": rule.advice},
    }
