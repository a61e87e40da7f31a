"""Buckets to rebuild."""

from goodstream.accounting.events.gathered import gather
from goodstream.pipeline.job_account import JobAccount
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from goodstream.storage.snapshots import snapshot_object
from goodstream.trainers.delivery.destination import open_destination
from support.bucket import store_archive
from support.ledgers import OPTIONS, batch


def store(folder, events, job="job", pieces=8, options=OPTIONS, as_of=None):
    """As a pipeline would that goes on from the bucket, and backs up so many times."""
    folder.mkdir(exist_ok=True)
    bucket, size = open_bucket(folder), -(-len(events) // pieces)
    account = JobAccount(job, options, bucket.read(layout.ledger(job)))
    for start in range(0, len(events), size):
        piece = events[start : start + size]
        account.add(batch(piece, job))
        snapshot = snapshot_object(account.tick(as_of or piece[-1].time_micros / 1e6))
        store_archive(bucket, piece, job)
        account.write_history(bucket.write)
    bucket.write(snapshot.name, snapshot.data, snapshot.stamp_seconds)
    bucket.write(layout.ledger(job), account.dump())
    return folder


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def gathered(events):
    return gather(("job", each) for each in events)["job"]


def write_log(path, events, job="job"):
    path.unlink(missing_ok=True)
    open_destination(str(path)).send(batch(events, job), 5)
    return path
