"""Answers one RepairRequest from standard input, in a process of its own.

A recount takes seconds or minutes, and a thread would take them from the other jobs' ticks.
"""

import os
import sys
import time

from goodstream.accounting.options import AccountOptions
from goodstream.pipeline.repair.recount import Recount
from goodstream.protos.stream_pb2 import RepairRequest, RepairResult
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket


def answer(request: RepairRequest) -> RepairResult:
    job = request.job
    recount = Recount(open_bucket(request.bucket), job, layout.replaced(time.time()))
    for time_ms in request.late_times_ms:
        day = layout.day_of(time_ms / 1000)
        if not any(events.has_event_at(time_ms) for events in recount.archive.events(day, day)):
            return RepairResult(problem="the late events have not reached the archive yet")
    account, new = recount.count(request.until, AccountOptions(tuple(request.windows_seconds)))
    losses = recount.losses(new) if new else ["the archive has no events of it"]
    if losses and not request.is_damaged:
        return RepairResult(problem="; ".join(losses), is_final=True)
    recount.keep_copy(layout.ledger(job), recount.stored)
    if new:
        recount.write_totals(account, new)
    return RepairResult(ledger=account.dump())


if __name__ == "__main__":
    os.nice(10)
    result = answer(RepairRequest.FromString(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(result.SerializeToString())
