"""A straggler, a slowdown and a diverged loss, in each place that shows a job."""

import json
import re
import time

import pytest

from goodstream.analysis.advice import advise
from goodstream.dashboard.prometheus import Exporter
from goodstream.results import Jobs
from support.bucket import dashboard, get, store_events, words
from support.commands import goodstream
from support.ledgers import event, replayed, settings, write_events
from support.scrapes import samples
from support.simulated.ranks import RankedJob, only

HOST = "<b>[red]n2"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Rank 2 has cost 600 s on 4 chips, and the last minute has diverged."""
    job = RankedJob(4, start=time.time() // 60 * 60 - 3_000)
    job.events.append(settings(job.now, chips=4, tokens_per_step=2_000))
    job.train(1_200).train(1_160, only(2))
    job.events.append(event(job.now, "LOSS_DIVERGED"))
    job.train(40, only(2)).send_all()
    for each in job.events:
        if each.rank_times.ranks == [2]:
            each.rank_times.hosts[0] = HOST
    job.bucket = tmp_path_factory.mktemp("bucket")
    store_events(job.bucket, job.events, job.now)
    job.log = write_events(tmp_path_factory.mktemp("logs") / "events.jsonl", job.events)
    return job


def test_status_names_the_rank_the_step_and_the_tokens(job):
    text = " ".join(goodstream("status", "job", "--bucket", job.bucket).stdout.split())
    assert f"Straggler: rank 2 on {HOST} took 5" in text
    assert "longer than the others, computing, since" in text
    assert re.search(r"Slowdown: At step 1,(19|20)\d, steps went from 1(\.0\d)? s to 1.5", text)
    assert "Diverged: The loss has been NaN" in text
    assert re.search(r"Tokens kept .* 4\.72M", text)
    assert f"Have rank 2 on {HOST} checked" in text


def test_a_job_that_has_diverged_fails_the_check(job):
    done = goodstream("check", "job", "--bucket", job.bucket, "--max-age", "1h")
    assert (done.returncode, done.stdout[:18]) == (1, "FAIL job: diverged")


def test_the_page_its_periods_and_the_report_have_the_ranks(job, tmp_path):
    assert goodstream("report", job.log, "--out", tmp_path / "r.html").returncode == 0
    report = (tmp_path / "r.html").read_text()
    assert 'fill="var(--late-3)"' in report
    assert HOST not in report
    with dashboard(job.bucket) as address:
        address = f"{address.rstrip('/')}/job?name=job"
        for text in words(report), get(address)[1]:
            assert f"Rank 2 {HOST} compute" in text
            assert "Slowdowns From step" in text
        assert "Rank 2" not in get(f"{address}&until={job.now - 2_000:.0f}")[1]


def test_usage_charges_the_stragglers_host(job):
    for jobs in Jobs.from_bucket(job.bucket), Jobs.from_logs(job.log):
        hosts = {row["group"]: row["straggler_chip_hours"] for row in jobs.usage(by="host")}
        assert hosts == {HOST: pytest.approx(4 * 600 / 3_600, rel=0.03), "(unknown)": 0}
        (row,) = (each for each in jobs.usage(by="job,host") if each["host"] == HOST)
        assert row["straggler_chip_hours"] == hosts[HOST]
        for by in "job", "cause", "reason", "host":
            slow = sum(row["slow_chip_hours"] for row in jobs.usage(by=by))
            assert slow == pytest.approx(4 * 580 / 3_600, rel=0.05)
    assert HOST in goodstream("usage", job.log, "--by", "host").stdout


def test_the_metrics_have_no_series_for_a_rank(job):
    found = samples(Exporter(str(job.bucket)).scrape(job.now))
    values = {
        each.name: each.value for each in found if each.labels.get("window", "life") == "life"
    }
    flags = (values[f"goodstream_job_{name}"] for name in ("late_ranks", "is_slow", "has_diverged"))
    assert list(flags) == [1, 1, 1]
    assert values["goodstream_job_imbalance_seconds"] == pytest.approx(job.waited, rel=0.03)
    assert not any("rank" in each.labels for each in found)


def test_a_job_whose_ranks_were_not_measured_has_nulls(tmp_path):
    job = RankedJob(1).train(100).finish()
    done = goodstream("replay", write_events(tmp_path / "events.jsonl", job.events), "--json")
    snapshot = json.loads(done.stdout)
    unknown = "imbalance_seconds", "tokens", "tokens_per_second", "mfu_percent", "diverged_since"
    assert [snapshot[name] for name in unknown] == [None] * 5
    assert (snapshot["stragglers"], snapshot["slowdowns"], snapshot["slow_seconds"]) == ([], [], 0)


def test_advice_tells_a_bad_host_from_the_layout_and_from_uneven_work():
    def actions(job):
        return [each.action for each in advise(replayed(job.finish().events, job.now))]

    moving = RankedJob(8)
    moving.train(100, lambda rank: moving.random.expovariate(3))
    (uneven,), (layout,) = actions(moving), actions(RankedJob(8).train(100, only(4, 5, 6)))
    assert "packing or sorting" in uneven
    assert "pipeline's stages" in layout
    assert actions(RankedJob(8).train(100, data=only(5))) == [
        "Find out why data comes late to rank 5 on host-2."
    ]
    (host,) = actions(RankedJob(8, ranks_a_host=4).train(100, only(4, 5, 6, 7)))
    assert host.startswith("Have ranks 4, 5, 6, 7 on host-1 checked")
    assert actions(RankedJob(8).train(100)) == []
