"""Tables in a narrow terminal."""

import random
import re

import pytest
from rich.console import Console

from goodstream.cli.views.table import Table
from support.bucket import store_job
from support.in_process import goodstream
from support.simulated.outputs import Titan
from support.simulated.simulator import SimulatedJob

SHORT, LONG = "llama-70b-pretrain-b", "team-language/llama-405b-long-context-2026-01-31"
FIGURE = r"(?:\S+%|-)"


def at_80(*arguments):
    done = goodstream(*arguments, env={"COLUMNS": "80"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def store(bucket, *names):
    for name in names:
        job = SimulatedJob(name).start().train(100).save().train(50).crash(4_000)
        store_job(bucket, job.start(100).train(100).crash(4_000), chips=1_024)
    return bucket


def test_a_fleet_has_a_line_for_each_job_and_its_trouble_below(tmp_path):
    shown = at_80("status", "--bucket", store(tmp_path, SHORT, "b"))
    assert re.search(rf"^{SHORT} +down(?: +{FIGURE}){{3,5}} +Outage\n +for 1h \d+m\n", shown, re.M)


@pytest.mark.parametrize(
    ("command", "whole"),
    [
        (["status"], [LONG, SHORT, "Outage"]),
        (["status", LONG], ["Saving checkpoints"]),
        (["usage", "--by", "job,cause", "--price", "2"], [f"{LONG}, Outage", "Interruptions"]),
        (["usage", "--by", "host"], ["Interruptions", "Straggling"]),
        (["failures", "--price", "2"], [LONG, SHORT]),
        (["compare", LONG, SHORT], [LONG, SHORT, "Disruptions a day"]),
    ],
)
def test_no_name_or_heading_is_cut(tmp_path, command, whole):
    shown = at_80(*command, "--bucket", store(tmp_path, SHORT, LONG))
    assert [each for each in whole if each not in shown] == []


@pytest.mark.parametrize("seed", range(20))
def test_any_table_keeps_each_cell_whole_and_in_order(seed):
    chance = random.Random(seed)
    room, count = chance.randint(50, 120), chance.randint(2, 8)
    rows = [
        [f"{row}{place} 訓" + "x" * chance.choice([1, 3, 9, 40]) for place in range(count)]
        for row in range(5)
    ]
    table = Table(*["A heading"] * count, left=chance.sample(range(count), 2))
    for cells in rows:
        table.add_row(*cells)
    console = Console(width=room)
    with console.capture() as printed:
        console.print(table)
    body = printed.get().rpartition("─")[2]
    assert re.split(r"\s*\n\s*|  +", body.strip()) == [cell for cells in rows for cell in cells]


def test_a_finished_job_shows_one_count_of_its_steps(tmp_path):
    log = Titan(target=300)
    log.start()
    log.train(300, every=10)
    log.finish()
    log.write(tmp_path / "train.log")
    shown = at_80("replay", tmp_path, "--timezone", "UTC")
    assert ("300 of 300 steps" in shown, "at step" in shown) == (True, False)
