"""Whether the pipeline's figures are fresh, going by its heartbeat."""

from goodstream.protos.formatting import format_duration
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import MAX_LAG_SECONDS


def is_stale(health: Health, now_seconds: float) -> bool:
    return (
        health.stopped or max(_silence(health, now_seconds), health.lag_seconds) > MAX_LAG_SECONDS
    )


def freshness(health: Health, now_seconds: float) -> str:
    ago, lag = format_duration(_silence(health, now_seconds)), format_duration(health.lag_seconds)
    if health.stopped:
        return f"Pipeline: stopped {ago} ago. The figures are not being updated."
    line = f"Pipeline: last heartbeat {ago} ago, {lag} behind the stream."
    return f"{line} The figures are stale." if is_stale(health, now_seconds) else line


def _silence(health: Health, now_seconds: float) -> float:
    return max(now_seconds - health.as_of - health.lag_seconds, 0)
