"""The hourly totals in the bucket: JSON Lines, a file for each day and job.

This is the one place that writes and parses them. For BigQuery, load them as newline-delimited
JSON with Hive partitions and these types. A line that an earlier release wrote may lack a column.

    STRING      job, accelerator_type, scheduler_id, scheduler_attempt
    TIMESTAMP   run_started_at, started_at, ended_at
    INT64       version, chips, disruptions, steps_completed, steps_lost, tokens
    FLOAT64     elapsed_seconds, productive_seconds, uncharged_seconds, queued_seconds,
                slow_seconds, imbalance_seconds
    BOOL        has_goodput, goodput_is_upper_bound

These are each an ARRAY of a STRUCT:

    labels          key STRING, value STRING
    badput          cause STRING, seconds FLOAT64
    failures        reason STRING, seconds FLOAT64
    stragglers      rank INT64, host STRING, seconds FLOAT64
    interruptions   `at` TIMESTAMP, reason STRING, host STRING, rank INT64, lost_seconds FLOAT64,
                    lost_chip_hours FLOAT64, recovery_seconds FLOAT64

`chips` is null if it is unknown. An outage without chips is in `uncharged_seconds` alone.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import orjson

from goodstream.protos.ledger_pb2 import HourTotal, Interruption
from goodstream.protos.snapshot_pb2 import Figures
from goodstream.protos.versions import TOTALS_VERSION, require_version

# One line, parsed. A month of a large fleet has too many to make a message of each.
Hour = dict[str, Any]


def as_hour(job: str, total: HourTotal) -> Hour:
    figures, owner, uncharged_seconds = total.figures, total.owner, 0.0
    # In a column of its own, so that a sum of chips times elapsed time stays the chip-hours.
    if total.is_uncharged:
        figures, uncharged_seconds = (
            Figures(disruptions=figures.disruptions),
            figures.elapsed_seconds,
        )
    return {
        "version": TOTALS_VERSION,
        "job": job,
        "run_started_at": _timestamp(total.run_ms),
        "started_at": _timestamp(total.start_ms),
        "ended_at": _timestamp(total.end_ms),
        "chips": owner.chips or None,
        "accelerator_type": owner.accelerator_type,
        "labels": _pairs(owner.labels, "key", "value"),
        "elapsed_seconds": figures.elapsed_seconds,
        "productive_seconds": figures.productive_seconds,
        "uncharged_seconds": uncharged_seconds,
        "queued_seconds": uncharged_seconds if owner.is_queued else 0.0,
        "scheduler_id": owner.scheduler_id,
        "scheduler_attempt": owner.scheduler_attempt,
        "badput": _pairs(figures.badput_seconds, "cause", "seconds"),
        "failures": _pairs(
            {reason: round(seconds, 3) for reason, seconds in figures.failure_seconds.items()},
            "reason",
            "seconds",
        ),
        "disruptions": figures.disruptions,
        "interruptions": [_interruption(each) for each in total.interruptions],
        "steps_completed": figures.steps_completed,
        "steps_lost": figures.steps_lost,
        "tokens": _optional(figures, "tokens"),
        "slow_seconds": figures.slow_seconds,
        "imbalance_seconds": _optional(figures, "imbalance_seconds"),
        "stragglers": [
            {"rank": each.rank, "host": each.host, "seconds": each.seconds}
            for each in figures.straggler_costs
        ],
        "has_goodput": not total.lacks_goodput,
        "goodput_is_upper_bound": figures.goodput_is_upper_bound,
    }


def dump_totals(job: str, totals: Iterable[HourTotal]) -> bytes:
    return b"".join(orjson.dumps(as_hour(job, total)) + b"\n" for total in totals)


def parse_totals(data: bytes) -> list[Hour]:
    """Raises ValueError if the file is damaged, or of a newer version."""
    hours = [orjson.loads(line) for line in data.splitlines() if line.strip()]
    for hour in hours[:1]:
        version = hour.get("version") if isinstance(hour, dict) else None
        require_version("it", version, TOTALS_VERSION)
    return hours


def seconds_of(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def _optional(message: Any, field: str) -> object:
    return getattr(message, field) if message.HasField(field) else None


def _interruption(interruption: Interruption) -> dict[str, object]:
    failure = interruption.failure
    return {
        "at": _timestamp(round(failure.at * 1000)),
        "reason": failure.reason,
        "host": failure.host,
        "rank": _optional(failure, "rank"),
        "lost_seconds": interruption.lost_seconds,
        "lost_chip_hours": _optional(interruption, "lost_chip_hours"),
        "recovery_seconds": _optional(interruption, "recovery_seconds"),
    }


def _timestamp(time_ms: int) -> str:
    moment = datetime.fromtimestamp(time_ms / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _pairs(values: Mapping[str, object], key: str, value: str) -> list[dict[str, object]]:
    """BigQuery has no maps."""
    return [{key: name, value: values[name]} for name in sorted(values)]
