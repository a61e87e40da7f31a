"""What `/metrics` says. tests/deploy/test_prometheus.py has a real Prometheus read it."""

import gzip
import threading
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from goodstream.analysis.metrics import (
    AGES,
    DAMAGED,
    FLEET_GOODPUT,
    FLEET_USAGE,
    JOB_CHIPS,
    JOB_STALE,
    METRICS,
    STALE,
)
from goodstream.dashboard.server import listen
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.results import Jobs
from goodstream.storage.results import Results
from support.bucket import dashboard, store_job, words
from support.scrapes import AWKWARD_NAMES, samples, store, store_every_figure
from support.services import cloud_storage
from support.services.local_mode import eventually
from support.simulated.simulator import SimulatedJob


@pytest.fixture
def get(tmp_path):
    with listen(Results(str(tmp_path)), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda headers={}, path="metrics": urlopen(
            Request(server.url + path, headers=headers), timeout=60
        )
        server.shutdown()


@pytest.fixture
def read(get):
    """A metric's values, by one of its labels."""

    def read(name, by, **labels):
        return {
            sample.labels[by]: sample.value
            for sample in samples(get().read())
            if sample.name == f"goodstream_{name}" and labels.items() <= sample.labels.items()
        }

    return read


def test_a_jobs_figures_even_if_it_skips_cloud_monitoring(tmp_path, read):
    job = SimulatedJob("run", start=time.time() - 36_100, step_seconds=36, jitter=0)
    job.log(job_start_time=job.now)
    store_job(tmp_path, job.train(600).crash(4 * 3_600), skip_monitoring=True)
    percent = read("job_goodput_percent", "window", job_name="run")
    assert percent == pytest.approx({"life": 60, "1h": 0, "1d": 60, "3d": 60, "5d": 60})
    lost = read("job_badput_seconds", "cause", window="1h")
    assert lost == {"INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION": 3_600}
    assert read("job_failure_seconds", "reason", window="life") == {"unknown": 4 * 3_600}
    assert [state for state, value in read("job_state", "state").items() if value] == ["down"]
    assert 99 < read("job_snapshot_age_seconds", "job_name")["run"] < 400


def test_the_fleets_goodput_is_weighted_by_chips_as_on_its_page(tmp_path, get, read):
    assert read("fleet_goodput_percent", "window") == {}
    for name, chips, lost_steps in ("large", 30, 0), ("small", 10, 50), ("no chips", 0, 90):
        job = SimulatedJob(name, start=time.time() - 3_700, step_seconds=36, jitter=0)
        job.log(job_start_time=job.now)
        job.train(1).evaluate(36 * lost_steps, "eval").train(99 - lost_steps)
        store_job(tmp_path, job, chips=chips)
    percent = read("fleet_goodput_percent", "window")
    assert percent == pytest.approx(dict.fromkeys(["1h", "1d", "3d", "5d"], 87.5), abs=0.3)
    assert f"{percent['1d']:.1f}%" in words(get(path="").read().decode())


def test_a_folder_shows_each_change_at_the_next_scrape(tmp_path, read):
    for state in "training", "down":
        store(tmp_path, JobSnapshot(job="a", state=state, as_of=time.time()))
        assert read("job_state", "state")[state] == 1
    (tmp_path / "jobs/a.json").unlink()
    assert read("job_state", "state") == {}


class Objects(dict):
    """Counts the reads of objects, and holds them up while it is not `open`."""

    def __init__(self):
        self.reads, self.open = [], threading.Event()
        self.open.set()

    def __contains__(self, name):
        self.open.wait()
        self.reads.append(name)
        return super().__contains__(name)


@pytest.fixture
def cloud(monkeypatch):
    """The objects of a bucket in Cloud Storage, its location, and a scrape of one job's metric."""
    location = f"gs://{cloud_storage.BUCKET}"
    with cloud_storage.cloud_storage() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        server.objects = Objects()
        with dashboard(location) as address:

            def scrape(name):
                found = samples(urlopen(address + "metrics", timeout=60).read())
                return {x.labels["job_name"]: x.value for x in found if x.name.endswith(name)}

            yield server.objects, location, scrape
        server.objects.open.set()


def test_scrapes_of_cloud_storage_wait_for_no_read_and_their_ages_grow(cloud):
    objects, location, scrape = cloud
    store(location, *(JobSnapshot(job=f"{n}", state="down", as_of=time.time()) for n in range(5)))
    first = scrape("snapshot_age_seconds")
    assert {f"jobs/{n}.json" for n in range(5)} <= set(objects.reads)
    objects.open.clear()
    reads = len(objects.reads)
    later = [scrape("snapshot_age_seconds") for _ in range(10)]
    assert all(each.keys() == first.keys() for each in later)
    assert all(later[-1][job] > first[job] for job in first)
    # A refresh that was under way may have had one read of each object past the gate.
    assert len(objects.reads) - reads <= 5


@pytest.mark.slow
def test_the_cache_keeps_up_and_fails_the_scrape_while_the_bucket_is_gone(cloud, monkeypatch):
    _, location, scrape = cloud

    def steps():
        try:
            return scrape("highest_surviving_step")
        except HTTPError as error:
            return error.code

    store(location, JobSnapshot(job="a", as_of=time.time(), highest_surviving_step=1))
    assert steps() == {"a": 1}
    with monkeypatch.context() as gone:
        gone.setattr(cloud_storage, "BUCKET", "another-bucket")
        eventually(lambda: steps() == 502)
    store(location, JobSnapshot(job="a", as_of=time.time(), highest_surviving_step=2))
    eventually(lambda: steps() == {"a": 2})


def test_it_has_the_whole_catalogue_and_leaves_prometheus_its_labels(tmp_path, get):
    store_every_figure(tmp_path, "a", time.time())
    found = samples(get().read())
    wanted = [*METRICS.values(), *AGES.values(), STALE, JOB_STALE, DAMAGED, FLEET_GOODPUT]
    names = {sample.name for sample in found}
    of_usage = {each.prometheus_name for each in (*FLEET_USAGE.values(), JOB_CHIPS)}
    assert names - of_usage - {"goodstream_job_info"} == {each.prometheus_name for each in wanted}
    assert not any({"job", "instance"} & set(sample.labels) for sample in found)


def test_a_jobs_chips_and_labels_and_the_fleets_last_day_are_there(tmp_path, get):
    job = SimulatedJob("a", start=time.time() - 7_200, step_seconds=10).start().train(360).finish()
    store_job(tmp_path, job, chips=8, accelerator_type="h100", labels={"team.name": 'x"y'})
    found = {sample.name: sample for sample in samples(get().read())}
    assert found["goodstream_job_info"].labels == {"job_name": "a", "label_team_name": 'x"y'}
    chips = found["goodstream_job_chips"]
    assert (chips.labels["accelerator_type"], chips.value) == ("h100", 8)
    (usage,) = Jobs.from_bucket(tmp_path).usage(since="1d")
    assert found["goodstream_fleet_chip_seconds"].value == 3_600 * usage["chip_hours"] > 8 * 3_600


def test_names_stay_text_and_the_bytes_are_the_librarys(tmp_path, get, read):
    for name in AWKWARD_NAMES:
        store_every_figure(tmp_path, name, time.time())
    job = SimulatedJob("events").start().train(5)
    for name in AWKWARD_NAMES:
        job.evaluate(7, name).train(5)
    store_job(tmp_path, job)
    assert set(read("job_state", "job_name")) == {*AWKWARD_NAMES, "events"}
    assert set(read("suite_runs", "flavor")) == set(AWKWARD_NAMES)
    events = read("job_custom_badput_seconds", "event", job_name="events", window="life")
    assert events == dict.fromkeys(AWKWARD_NAMES, 7)
    text, registry = get().read(), CollectorRegistry()
    registry.collect = lambda: text_string_to_metric_families(text.decode())
    assert generate_latest(registry) == text


@pytest.mark.parametrize(
    ("age", "fields", "stale"),
    [(10, {}, 0), (900, {}, 1), (900, {"lag_seconds": 900}, 1), (10, {"stopped": True}, 1)],
    ids=["timely", "silent", "behind", "stopped"],
)
def test_the_pipelines_health(tmp_path, read, age, fields, stale):
    assert read("pipeline_stale", "subscription") == {}
    store(tmp_path, Health(subscription="events", as_of=time.time() - age, **fields))
    assert read("pipeline_stale", "subscription") == {"events": stale}
    assert age <= read("pipeline_heartbeat_age_seconds", "subscription")["events"] < age + 200


def test_a_job_that_stopped_ticking_over_a_day_ago_keeps_only_its_whole_run(tmp_path, read):
    for name, hours in (("old", 25), ("recent", 23), ("running", 0)):
        store_every_figure(tmp_path, name, time.time() - hours * 3_600)
    assert set(read("job_goodput_percent", "job_name", window="1h")) == {"recent", "running"}
    assert read("job_goodput_percent", "window", job_name="old") == {"life": 1}


def test_damaged_objects_are_counted_and_hide_no_other(tmp_path, read):
    store_every_figure(tmp_path, "whole", time.time())
    assert read("bucket_damaged_objects", "kind") == {"job": 0, "suite": 0, "pipeline": 0}
    (tmp_path / "jobs/torn.json").write_text("{")
    (tmp_path / "jobs/newer.json").write_text('{"version": 99}')
    (tmp_path / "health.json").write_text("[]")
    assert read("bucket_damaged_objects", "kind") == {"job": 2, "suite": 0, "pipeline": 1}
    assert set(read("job_state", "job_name")) == {"whole"}


def test_a_bucket_that_cannot_be_read_fails_the_scrape(tmp_path, get):
    assert get().status == 200
    tmp_path.rmdir()
    with pytest.raises(HTTPError, match="502"):
        get()


def test_it_answers_only_to_loopback_names(get):
    with pytest.raises(HTTPError, match="403"):
        get({"Host": "example.test"})


def test_it_is_compressed_only_on_request(get):
    plain, packed = get(), get({"Accept-Encoding": "gzip"})
    assert plain.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert [each.headers["Content-Encoding"] for each in (plain, packed)] == [None, "gzip"]
    assert gzip.decompress(packed.read()) == plain.read()
