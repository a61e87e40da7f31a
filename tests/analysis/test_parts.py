"""A fleet's chip-hours in parts, narrowed to one group, and what to fix first."""

import json

import pytest

from goodstream.analysis.fixes import first_fixes
from goodstream.analysis.grouping import PARTS
from goodstream.analysis.hosts import failing_hosts
from goodstream.analysis.prices import NO_PRICES, Prices
from goodstream.analysis.usage import Hours, Interruption, JobDay, Usage
from support.in_process import goodstream
from support.simulated.fleet import store_fleet


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    return store_fleet(tmp_path_factory.mktemp("fleet"))


def rows(bucket, *flags, command="usage"):
    done = goodstream(command, "--bucket", bucket, "--json", "--price", "2", *flags)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_parts_add_up_to_the_whole(bucket):
    parts = {row["group"]: row for row in rows(bucket, "--by", "part")}
    jobs = rows(bucket)
    assert list(parts) == list(PARTS)
    for column in "chip_hours", "lost_chip_hours", "queued_hours", "interruptions", "cost":
        assert sum(row[column] for row in parts.values()) == pytest.approx(
            sum(row[column] for row in jobs)
        )
    # Five times, 29 minutes of steps on 16 chips was lost. The straggler has four ranks.
    assert parts["lost"]["chip_hours"] == pytest.approx(5 * 16 * 29 / 60)
    assert parts["slow"]["chip_hours"] == pytest.approx(4 * 400 * 9 / 3_600, rel=0.05)
    assert parts["unmonitored"]["chip_hours"] == pytest.approx(40 * 9, abs=10)


@pytest.mark.parametrize(
    ("key", "by"),
    [
        ("label:account", "job"),
        ("host", "part"),
        ("part", "host"),
        ("part", "cause"),
        ("cause", "part"),
    ],
)
def test_a_filter_gives_one_group_of_two_keys(bucket, key, by):
    both = rows(bucket, "--by", f"{key},{by}")
    for value in sorted({row[key] for row in both})[:3]:
        narrowed = rows(bucket, "--where", f"{key}={value}", "--by", by)
        expected = {row[by]: row["chip_hours"] for row in both if row[key] == value}
        found = {row["group"]: row["chip_hours"] for row in narrowed}
        assert {k: v for k, v in found.items() if v} == pytest.approx(
            {k: v for k, v in expected.items() if v}
        )


def test_a_host_runs_for_all_of_its_jobs_time(bucket):
    (job,) = rows(bucket, "--where", "job=llama")
    (narrowed,) = rows(bucket, "--where", "host=n1")
    (host,) = (row for row in rows(bucket, "--by", "host") if row["group"] == "n1")
    # Six allocations of 70 minutes had five failures.
    for row in job, narrowed, host:
        assert row["mean_hours_between_interruptions"] == pytest.approx(7 / 5)


def test_failures_are_narrowed_too(bucket):
    assert len(rows(bucket, "--where", "host=n1", command="failures")) == 5
    assert rows(bucket, "--where", "label:account=speech", command="failures") == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--where team", "--where: 'team' is not KEY=VALUE"),
        ("--where team=a", "'team' is not job,"),
        ("--where job=a --where job=b", "job has two values"),
        ("--where part=down --by reason", "two views of the same time"),
    ],
)
def test_bad_filters(bucket, flags, message):
    done = goodstream("usage", "--bucket", bucket, *flags.split())
    assert (done.returncode, message in done.stderr) == (2, True)


def day(job, kind, hosts="", interruptions=(), slow=0, **lost):
    hours = Hours(1_000, 1_000 - sum(lost.values()), sum(lost.values()), slow=slow, by_cause=lost)
    usage = Usage(chip_hours=hours, interruptions=list(interruptions))
    return JobDay(job, "2026-01-31", {}, kind, usage, hosts)


def test_fixes_rank_by_chip_hours_or_by_money():
    failure = Interruption("a", 0, "hardware", "n1", accelerator_type="t4", lost_chip_hours=25)
    days = [
        day("a", "t4", "n[1-20]", [failure] * 8, STALL=300, OTHER=10),
        day("b", "h100", "n[21-40]", slow=100, DATA_LOADING_SYNC=50),
    ]

    def fixes(prices):
        found = first_fixes(days, failing_hosts(days), prices)
        return [(each.subject, each.usage.chip_hours.total) for each in found]

    by_hours = [("a", 300), ("n1", 200), ("b", 100)]
    assert fixes(NO_PRICES) == fixes(Prices(["h100=10"])) == by_hours
    assert fixes(Prices(["t4=1", "h100=10"])) == [("b", 100), ("b", 50), ("a", 300)]
