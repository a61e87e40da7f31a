"""Two teams' jobs on a cluster, with a queue, a host that keeps failing, and a straggler."""

from datetime import UTC

from goodstream.ingest.batches import allocation_batches
from support.ledgers import batch, event, settings, steps, written_by
from support.read_logs import open_logs
from support.simulated.ranks import RankedJob, only
from support.simulated.schedulers import HOUR, MIDNIGHT, row, sacct_text
from support.streaming import stream

END = MIDNIGHT + 12 * HOUR


def _failing():
    """Its job, and its records. Five times, it trains for an hour and loses half of that."""
    events, rows = [], []
    for number in range(6):
        start, is_last = 2 * HOUR * number, number == 5
        told = {"scheduler_id": "10", "scheduler_attempt": f"10/{number}"}
        began, ended = MIDNIGHT + start + 60, MIDNIGHT + start + HOUR + 60
        own = [event(began, "JOB_START"), settings(began + 0.1, **told)]
        own += steps(began, 30 * number, 60, 60)
        if not is_last:
            failure = {"reason": "hardware", "host": "n1", "rank": 3}
            own.append(event(ended, "FAILURE", failure=failure))
        own.append(event(ended, "JOB_END", outcome="SUCCEEDED" if is_last else "FAILED"))
        events += written_by(number + 1, own)
        state, queued_at = "COMPLETED" if is_last else "NODE_FAIL", max(start - 3_000, 0)
        rows.append(
            row(10, queued_at, start, start + HOUR + 600, state, 16, "n[1-2]", Account="vision")
        )
    return batch(events, "llama"), rows


def _straggling():
    job = RankedJob(4, MIDNIGHT + 9 * HOUR).train(400, compute=only(2, seconds=9), seconds=9)
    told = settings(job.events[0].time_micros / 1e6, scheduler_id="11", scheduler_attempt="11/0")
    ended = round(job.now) - MIDNIGHT + 1
    record = row(11, 8 * HOUR, 9 * HOUR, ended, "COMPLETED", 4, "host-[0-1]", Account="speech")
    return batch([*job.finish().events, told], "whisper"), [record]


def store_fleet(folder):
    """Through the pipeline. Returns the bucket."""
    jobs, rows = zip(_failing(), _straggling(), strict=True)
    bare = row(12, 0, 2 * HOUR, 11 * HOUR, "COMPLETED", 40, "n[3-22]", Account="speech")
    (folder / "sacct.txt").write_text(sacct_text([*rows[0], *rows[1], bare]))
    logs = open_logs(folder / "sacct.txt", zone=UTC)
    assert list(logs.read()) == []
    (records,) = allocation_batches(logs.allocations)
    records.version = 1
    (bucket := folder / "bucket").mkdir()
    messages = [(END - 60, each.SerializeToString()) for each in (records, *jobs)]
    assert stream(messages, END + 3_000, bucket=str(bucket), tick_seconds=300).rejects == []
    return bucket
