import base64
import json
import math
import time

from goodstream.local.points import read_points
from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage import layout
from support.ci import shard
from support.commands import goodstream
from support.ledgers import Event, batch, event, events_of
from support.outcomes import payloads, recent_job, retried
from support.services.deployment import deployment
from support.services.local_mode import eventually
from support.simulated.simulator import SimulatedJob

ODD_NAMES = ["a/b", "..", "../../health", 'q"\\\n\0%2F', "😀" * 200]


def bad_messages(job):
    """The cause by payload. Most name the job, whose figures they must not change."""
    now, step = time.time(), events_of(job)[20]

    def message(*events, name=job.name, **fields):
        return batch(events, name, **fields).SerializeToString()

    def log_entry(seconds):
        return b'{"jsonPayload": {"job_name": "%s", "job_start_time": %s}}' % (
            job.name.encode(),
            seconds,
        )

    def ci_run(seconds):
        return EventBatch(version=1, ci_shard=shard(0, {"t": seconds})).SerializeToString()

    return {
        b"\xff\xfe garbage": "neither an EventBatch",
        payloads(job)[0][:-3]: "neither an EventBatch",
        b"": "empty",
        b"\xff" * 5_000_001: "the limit is 5000000",
        b'{"a":' * 5_000: "not valid JSON",
        EventBatch(version=2, job=job.name, events=[step]).SerializeToString(): "version 2",
        message(Event(time_micros=step.time_micros, kind=99)): "kind 99",
        message(event(0, "JOB_START")): "before its publish time",
        message(event(-1, "JOB_START")): "time_micros must be",
        message(Event(time_micros=2**63 - 1, kind=Event.JOB_START)): "time_micros must be",
        message(step, event(now + 86_400, "JOB_START")): "after its publish time",
        message(step, sent_micros=2**63 - 1): "send time",
        log_entry(b"NaN"): "not valid JSON",
        log_entry(b"1e999"): "not valid JSON",
        log_entry(b'"Infinity"'): "job_start_time must be",
        ci_run(math.nan): "not nan",
        ci_run(math.inf): "not inf",
        message(step, name=" "): "job name",
        message(step, name="j" * 10_000): "10000 characters",
        message(event(now, "CUSTOM_START", name="n" * 10_000)): "10000 characters",
    }


def test_each_bad_message_is_kept_with_its_cause_and_the_jobs_go_on(tmp_path):
    job, odd = recent_job("job"), [recent_job(name, n) for n, name in enumerate(ODD_NAMES)]
    bad = bad_messages(job)
    # Field 127, which a later version might add.
    good = [payload + b"\xf8\x07\x01" for payload in payloads(job)]
    with deployment(tmp_path) as running:
        running.publish(*good[:9], *bad, *good[9:], *(x for each in odd for x in payloads(each)))
        running.sinks.expect(job, *odd)

        def check_rejects():
            rejects = list(map(json.loads, running.objects(layout.REJECTS)))
            kept = {base64.b64decode(each["payload_base64"]): each["cause"] for each in rejects}
            assert [cause for data, cause in bad.items() if cause not in kept.get(data, "")] == []
            assert len(rejects) == len(bad)
            assert json.loads(running.sinks.read(layout.HEALTH))["rejects"] == len(bad)

        retried(check_rejects)
        listed = goodstream("status", "--json", env=running.env).stdout.splitlines()
        assert {json.loads(line)["job"] for line in listed} == {job.name, *ODD_NAMES}


def test_a_flood_of_custom_event_names_is_folded_into_a_few_series(tmp_path):
    flood, other = SimulatedJob("flood", start=time.time() - 3_000).start(), recent_job("other")
    for number in range(2_000):
        flood.evaluate(0.5, f"name-{number}")
        flood.train(int(number % 10 == 0))
    flood.finish()
    with deployment(tmp_path) as running:
        running.publish(*payloads(flood, 10_000), *payloads(other))
        running.sinks.expect(flood, other)
        by_name = running.sinks.snapshot("flood")["cumulative"]["custom_badput_seconds"]
        assert (len(by_name), sum(by_name.values())) == (33, 1_000)
        points = read_points(
            running.sinks.monitoring_host, "job/custom_badput_seconds", job="flood"
        )
        assert {point.labels["event"] for point in points} == by_name.keys()


def test_a_flood_of_rejects_does_not_keep_figures_from_a_slow_bucket(tmp_path):
    job = recent_job("job")
    with deployment(tmp_path) as running:
        # Ten minutes of writes.
        running.storage.fault = lambda name: time.sleep(0.3)
        running.publish(*(b"\xff%d" % number for number in range(2_000)))
        eventually(lambda: running.objects(layout.REJECTS))
        running.publish(*payloads(job))
        running.sinks.expect(job)
        assert len(running.objects(layout.REJECTS)) < 2_000
        running.storage.fault = lambda name: None
        # How long they all take depends on the machine, but none may be lost.
        while (count := len(running.objects(layout.REJECTS))) < 2_000:
            eventually(lambda count=count: len(running.objects(layout.REJECTS)) > count)
        assert count == 2_000
