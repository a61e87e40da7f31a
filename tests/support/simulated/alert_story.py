"""Some hours of ticks in which jobs do well, do badly, die and vanish, and the pipeline falters."""

import time

from goodstream.protos.limits import MAX_LAG_SECONDS, PROBE_PREFIX
from goodstream.protos.stream_pb2 import Report

SUBSCRIPTION = "events"
START = int(time.time()) - 6 * 3_600


def story():
    good, bad = ("training", 1), ("training", 0.5)
    return [
        *job("healthy", (200, *good)),
        *job("slow-start", (10, "starting", 0), (190, *good)),
        *job("blip", (70, *good), (3, "down", 0), (127, *good)),
        *job("poor", (100, *bad), (1, "finished", 0)),
        *job("poor-no-windows", (100, *bad), (1, "finished", 0), hourly=False),
        *job("abandoned", (70, *good), (4, "stalled", 0), (46, "down", 0)),
        *job("troubled", (50, *good), (1, "finished", 0), diverged_since=1, slowdowns=[{}]),
        *job("vanished", (100, *good)),
        *job(f"{PROBE_PREFIX}left-down", (1, "starting", 0), (40, "down", 0), hourly=False),
        *job(f"{PROBE_PREFIX}removed", (1, "starting", 0), hourly=False),
        *heartbeats(range(1, 100)),
        *heartbeats(range(100, 201), last_reject_at=START + 6_000),
        *heartbeats(range(230, 260), lag_seconds=MAX_LAG_SECONDS + 1),
        *heartbeats(range(260, 280), lag_seconds=MAX_LAG_SECONDS),
    ]


def job(name, *phases, hourly=True, **more):
    """A tick a minute. A phase is its minutes, its state and its productive share."""
    shares = []
    for minutes, state, share in phases:
        for _ in range(minutes):
            shares.append(share)
            run = {"elapsed_seconds": 60 * len(shares), "productive_seconds": 60 * sum(shares)}
            hour = {3_600: {"goodput_percent": 100 * sum(shares[-60:]) / len(shares[-60:])}}
            fields = {"state": state, "cumulative": run, "windows": hour if hourly else {}}
            yield Report(job={"job": name, "as_of": START + 60 * len(shares), **fields, **more})


def heartbeats(minutes, **fields):
    return [
        Report(health={"subscription": SUBSCRIPTION, "as_of": START + 60 * minute, **fields})
        for minute in minutes
    ]
