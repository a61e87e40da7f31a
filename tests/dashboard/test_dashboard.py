"""What the pages say. tests/browser checks how they behave in Chromium."""

import html
import re
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from goodstream.common.periods import parse_time
from goodstream.protos.events_pb2 import EventBatch
from support.bucket import dashboard, get, store_events, store_job, store_runs, words
from support.commands import goodstream
from support.ledgers import event, steps, write_log
from support.simulated.simulator import EPOCH, SimulatedJob, eventful_job


def ten_hours(name, down_hours):
    """Trains from its first moment, and is down at the end."""
    job = SimulatedJob(name, step_seconds=36, jitter=0)
    job.log(job_start_time=EPOCH)
    if not down_hours:
        return job.train(1_000).crash(0)
    return job.train(200).stall(3_240).train(910 - 200 - 100 * down_hours).crash(3600 * down_hours)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    store_job(folder, ten_hours("a-fine", 0), chips=30)
    store_job(folder, ten_hours("b/dead?", 4), chips=10)
    noisy = [5, 45, 5, 45, 5, 45, 5]
    runs = [
        {"m.long": 99, "n.noisy": s, "m.slowed": 10 + 20 * (n > 3)} for n, s in enumerate(noisy)
    ]
    store_runs(folder, "unit", runs)
    with dashboard(folder) as address:
        yield folder, address


def test_the_fleet_is_worst_first_and_weighted_by_chips(served):
    status, text = get(served[1])
    assert status == 200
    # Of the day's 300 + 60 chip-hours, the dead job lost 9 to a stall. Its outage is not charged.
    assert "≤100.0% Goodput, last 1h ≤97.5% Goodput, last 1d" in text
    assert "b/dead? down for 4h 0.0% ≤51.0% ≤51.0% ≤51.0% ≤51.0% Outage 60.0 9.0 a-fine" in text
    assert "training ≤100.0% ≤100.0% ≤100.0% ≤100.0% ≤100.0% 300 0 " in text
    assert "Most was lost by b/dead? : 100% of it." in text


def test_a_jobs_page(served):
    _, text = get(served[1] + "job?name=b%2Fdead%3F")
    assert "≤51.0% Goodput over 10h 4h Outage" in text
    assert all(title in text for title in ("Where the time went", "Rolling goodput", "ideal 36s"))


def test_the_ci_page(served):
    _, text = get(served[1] + "ci")
    assert "m.slowed from 10s to 30s since 2026-05-29 12:26:40 +20s Slowest median m.long" in text
    assert "between runs n.noisy ±40s" in text


def test_pages_follow_the_bucket_and_explain_its_faults(tmp_path):
    with dashboard(tmp_path) as address:
        assert "No jobs yet" in get(address)[1]
        assert get(address + "job?name=new")[0] == 404
        store_job(tmp_path, SimulatedJob("new").start())
        assert "new starting" in get(address + "job?name=new")[1]
        (tmp_path / "ledgers/new.pb").write_bytes(b"garbage")
        (tmp_path / "jobs/torn.json").write_text("{")
        status, text = get(address)
        assert (status, "new starting" in text, "torn.json" in text) == (200, True, True)
        status, text = get(address + "job?name=new")
        assert (status, "the ledger is damaged" in text, "Breakdown" in text) == (200, True, True)


def test_it_answers_only_to_loopback_names(served):
    assert urlsplit(served[1]).hostname == "127.0.0.1"
    assert [get(served[1], Host=name)[0] for name in ("localhost:1", "example.test")] == [200, 403]


def test_a_port_in_use_is_named(served):
    port = urlsplit(served[1]).port
    done = goodstream("dashboard", "--bucket", served[0], "--port", port)
    assert (done.returncode, f"cannot listen on 127.0.0.1:{port}" in done.stderr) == (2, True)


def test_a_report_from_a_bucket_has_all_three_views(served, tmp_path):
    assert goodstream("report", "--bucket", served[0], "--out", tmp_path / "r.html").returncode == 0
    text = words((tmp_path / "r.html").read_text())
    assert all(part in text for part in ("≤97.5% Goodput", "4h Outage", "m.slowed from 10s to 30s"))


def test_a_report_of_two_eventful_jobs_is_small(tmp_path):
    entries = [
        entry | {"job_name": name}
        for name in "ab"
        for entry in eventful_job(1, attempts=30).entries
    ]
    out = tmp_path / "new" / "r.html"
    assert goodstream("report", write_log(tmp_path / "log", entries), "--out", out).returncode == 0
    assert words(out.read_text()).count("Where the time went") == 2
    assert out.stat().st_size < 3_000_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out r.html", "either log files or --bucket"),
        ("log --bucket b --out r.html", "either log files or --bucket"),
        ("--bucket b --as-of 5 --since 3 --out r.html", "either --as-of, or --since"),
        ("--bucket b --since 5 --until 3 --out r.html", "must end after it begins"),
        ("log --out log", "is one of the logs"),
    ],
)
def test_bad_usage(arguments, message):
    done = goodstream("report", *arguments.split())
    assert (done.returncode, message in done.stderr) == (2, True)


def test_progress_and_a_lower_bound_show_in_the_terminal_and_on_the_page(tmp_path):
    job = SimulatedJob(jitter=0).start().train(300, 200, 0.001).crash(900).start(200).train(1900)
    store_job(tmp_path, job, target_steps=3899, heartbeat_micros=30 * 10**6)
    goodstream("report", "--bucket", tmp_path, "--out", tmp_path / "report.html")
    terminal = " ".join(goodstream("status", "job", "--bucket", tmp_path).stdout.split())
    for shown in terminal, (tmp_path / "report.html").read_text():
        assert "2,099 of 3,899 steps (53%). At its recent goodput it will finish in 1h," in shown
        assert "at least 100" in shown


def test_reasons_show_with_their_cost_and_evidence_stays_text(tmp_path):
    evidence = "<script>alert(1)</script> [red]full[/red]"
    told = EventBatch.Failure(reason="disk_full", evidence=evidence, host="<i>h1")
    job, reports = SimulatedJob(jitter=0).start().train(300, 200, 0.001), []
    reports.append(event(job.now, "FAILURE", failure=told))
    job.crash(900).start(200).train(300)
    reports.append(event(job.now, "FAILURE", failure=told))
    store_job(tmp_path, job.crash(900), *reports)
    goodstream("report", "--bucket", tmp_path, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    terminal = " ".join(goodstream("status", "job", "--bucket", tmp_path).stdout.split())
    assert ("<script" in page, "<i>h1" in page) == (False, False)
    for shown in terminal, words(page):
        assert f"Why: disk full on <i>h1: {evidence}" in shown
    assert "Lost to: disk full" in terminal
    assert "Time lost to failures" in page
    assert "disk full" in goodstream("status", "--bucket", tmp_path).stdout


def test_a_window_covers_every_job_that_ran_in_it(tmp_path):
    big = SimulatedJob("big", step_seconds=36, jitter=0).start().train(500).crash(5 * 3600)
    store_job(tmp_path, big.start(0).train(1).finish(), chips=2048)
    old = SimulatedJob("old", start=EPOCH - 7 * 86_400).start().train(100).finish()
    store_job(tmp_path, old)
    tiles = []
    with dashboard(tmp_path) as address:
        for count in 1_002, 1_030:
            store_job(
                tmp_path, SimulatedJob("small", step_seconds=36).start().train(count), chips=2
            )
            tiles += re.findall(r"([\d.]+)% Goodput, last 1d", text := get(address)[1])
    assert tiles == ["0.2", "0.2"]
    assert "old finished 2026-05-21 20:31 - - - - " in text


def test_new_and_large_outages_come_first_and_old_ones_are_folded(tmp_path):
    def died(name, ago, chips):
        job = SimulatedJob(name, start=EPOCH - ago - 276, jitter=0).start().train(100)
        store_job(tmp_path, job.crash(min(ago, 86_400)), chips=chips)

    for name, ago, chips in ("x", 92, 8), ("y", 600, 64), ("w", 9_000, 999), ("v", 259_200, 999):
        died(name, ago, chips)
    (tmp_path / "health.json").write_text(f'{{"version": 1, "as_of": {EPOCH}}}')
    with dashboard(tmp_path) as address:
        text, by_loss = get(address)[1], get(address + "?sort=lost")[1]
        page = get(address + "job?name=v")[1]
    assert re.findall(r"(\w) down for (\w+)", text) == [
        ("y", "10m"),
        ("x", "1m"),
        ("w", "2h"),
        ("v", "3d"),
    ]
    assert "Given up on after a day of silence: 1" in text
    assert re.findall(r"(\w) down for", by_loss) == ["v", "w", "y", "x"]
    assert "No step for 3d, since 2026-05-25 20:26:40" in page
    assert "no step since 2026-05-25 20:26:40 UTC. After a day of silence it was given up" in page


def test_a_long_jobs_outage_comes_first_and_failed_starts_are_one_outage(tmp_path):
    job = SimulatedJob(step_seconds=600, jitter=0).start().train(1_440, save_every=10).crash(120)
    for _ in range(150):
        job.log(job_start_time=job.now)
        job.spend(120, "OTHER")
    store_job(tmp_path, job.start(1_440).train(35, save_every=10).crash(52 * 60))
    with dashboard(tmp_path) as address:
        text = get(address + "job?name=job")[1]
    assert re.search(r"What to change 52m \S+ points Find out why", text)
    assert re.search(r"newest first .* restart 0 0s 5h 2m .* 151 starts, the last at 2026", text)
    assert "151 starts" in goodstream("status", "job", "--bucket", tmp_path).stdout


@pytest.mark.parametrize("pause_seconds", [0.002, 0.3, 5_000])
def test_an_earlier_runs_link_opens_that_run(tmp_path, pause_seconds):
    ended = EPOCH + 60.25
    events = [event(EPOCH, "JOB_START"), *steps(EPOCH + 10, 0, 50)]
    events += (
        event(ended, "JOB_END", outcome="SUCCEEDED"),
        event(ended + pause_seconds, "JOB_START"),
    )
    events += steps(ended + pause_seconds + 10, 0, 200)
    store_events(tmp_path, events, ended + pause_seconds + 210)
    with dashboard(tmp_path) as address:
        page = urlopen(address + "job?name=job").read().decode()
        link = re.search(r'href="\./([^"]+)"', page.partition("Earlier runs")[2])[1]
        text = get(address + html.unescape(link))[1]
    assert ("job finished" in text, "Step 49 " in text) == (True, True)


def test_the_worst_outage_is_labelled_on_a_phone_and_each_has_its_end(tmp_path):
    job = SimulatedJob(step_seconds=36, jitter=0).start().train(100, 100).crash(120).start(100)
    job.train(900, 100).crash(7_200).start(1_000).train(10).crash(600)
    store_job(tmp_path, job)
    with dashboard(tmp_path) as address:
        page = urlopen(address + "job?name=job").read().decode()
    narrow = re.search(r'<svg class="chart narrow".*?</svg>', page, re.DOTALL)[0]
    assert "2h down" in words(narrow)
    stopped, restarted = re.search(r"Why (.{19}) (.{19}) restart .*? 2h ", words(page)).groups()
    assert parse_time(restarted, is_utc=True) - parse_time(stopped, is_utc=True) == 7_200


def test_a_comparison_puts_the_largest_difference_first(tmp_path):
    store_job(tmp_path, SimulatedJob("a", step_seconds=10).start().train(1_000))
    slower = SimulatedJob("b", step_seconds=20).start().train(250, 250).crash(9_000)
    store_job(tmp_path, slower.start(250).train(250))
    with dashboard(tmp_path) as address:
        text = get(address + "compare?a=a&b=b")[1]
    assert text.index("Outage") < text.index("Step time") < text.index("Compilation")


def test_the_first_page_says_what_to_do_and_a_stale_one_what_is_missing(tmp_path):
    (tmp_path / "health.json").write_text(f'{{"version": 1, "as_of": {EPOCH}}}')
    with dashboard(tmp_path) as address:
        assert "goodstream exec -- python train.py" in get(address)[1]
        assert get(address + "?since=soon")[0] == 400
        status, text = get(address + "job?name=nope")
    assert (status, "no job named nope" in text, "stale" in text) == (404, True, True)
    store_job(tmp_path, SimulatedJob().start().train(9))
    (tmp_path / "jobs/torn.json").write_text("{")
    assert goodstream("report", "--bucket", tmp_path, "--out", tmp_path / "r.html").returncode == 0
    text = words((tmp_path / "r.html").read_text())
    assert ("incomplete: cannot use jobs/torn.json" in text, "are stale" in text) == (True, True)


@pytest.mark.parametrize("source", ["bucket", "log"])
def test_a_report_of_a_period(tmp_path, source):
    job = SimulatedJob(step_seconds=36, jitter=0).start().train(9_000, 100, 0.001).crash(3_600)
    job.start(9_000).train(2_000)
    store_job(tmp_path / "bucket", job)
    write_log(tmp_path / "log", job.entries)
    since = EPOCH + 76 + 36 * 8_800
    flags = ["--since", since, "--until", since + 4 * 3_600, "--out", tmp_path / "r.html"]
    done = goodstream("report", *["--bucket"] * (source == "bucket"), tmp_path / source, *flags)
    assert done.returncode == 0, done.stderr
    text = words((tmp_path / "r.html").read_text())
    assert re.search(r"7\d\.\d% Goodput 4\.0 h Hours", text)
    assert "74.4% Goodput over 4h 1h Outage" in text
