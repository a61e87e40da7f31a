"""A bucket for `/metrics`, and what a scrape of it says."""

from prometheus_client.parser import text_string_to_metric_families

from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.protos.suite_pb2 import SuiteFigures, SuiteSnapshot
from goodstream.storage.bucket import open_bucket
from goodstream.storage.snapshots import snapshot_object
from support.services.recorded_points import every_figure, with_hours

AWKWARD_NAMES = ['say "hi"', "two\r\nlines", "back\\slash\\", "🚀 {a} 1", 'job_name=""', "nul\0"]


def store(folder, *snapshots):
    for snapshot in snapshots:
        snapshot.version = 1
        stored = snapshot_object(snapshot)
        open_bucket(folder).write(stored.name, stored.data)


def store_every_figure(folder, name, as_of):
    """A job and a flavor of that name, and a heartbeat. Each figure is 1."""

    def windows(figures):
        return dict.fromkeys(DEFAULT_WINDOWS_SECONDS, figures)

    figures = with_hours(every_figure(Figures))
    job = JobSnapshot(job=name, as_of=as_of, state="training", windows=windows(figures))
    job.cumulative.CopyFrom(Figures(**figures))
    job.seconds_since_last_step = job.highest_surviving_step = job.ideal_step_seconds = 1
    suite = SuiteSnapshot(flavor=name, as_of=as_of, windows=windows(every_figure(SuiteFigures)))
    store(folder, job, suite, Health(subscription="events", as_of=as_of, last_reject_at=as_of))


def samples(text):
    families = text_string_to_metric_families(text.decode())
    return [sample for family in families for sample in family.samples]
