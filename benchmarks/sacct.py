"""`usage` over a million rows of `sacct`, and over a tenth of that."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import GOODSTREAM, Targets, process_cpu_seconds

from goodstream.ingest.schedulers.slurm import COLUMNS

ROWS = 1_000_000
START = 1_780_000_000
STATES = {"COMPLETED": 70, "FAILED": 15, "CANCELLED by 7": 8, "TIMEOUT": 6, "NODE_FAIL": 1}
PARSE = "import csv, sys\nfor row in csv.DictReader(open(sys.argv[1]), delimiter='|'): pass"


def write_rows(path, count, steps):
    """A month of jobs on 512 nodes. Each has a row for itself, and one for each of `steps`."""
    chance, jobs = random.Random(0), count // (1 + len(steps))
    with path.open("w") as file:
        print(COLUMNS.replace(",", "|"), file=file)
        for number in range(1, jobs + 1):
            submitted = START + 30 * 86_400 * number // jobs
            started = submitted + chance.randrange(3_600)
            moments = submitted, started, started + chance.randrange(1, 20_000)
            times = "|".join(time.strftime("%FT%T", time.gmtime(each)) for each in moments)
            (state,) = chance.choices(list(STATES), STATES.values())
            nodes, first = chance.choice([1, 1, 1, 2, 8]), chance.randrange(500)
            hosts = f"gpu[{first:03}-{first + nodes - 1:03}]" if nodes > 1 else f"gpu{first:03}"
            owner = f"team{number % 12}|user{number % 300}|train"
            rest = f"{times}|{state}|1:0|cpu={nodes},gres/gpu={4 * nodes},node={nodes}|{hosts}"
            for step in "", *steps:
                print(f"{number}{step}|run-{number % 5_000}|{owner}|{rest}", file=file)


def usage(path, *flags):
    """Its CPU seconds, and its peak megabytes."""
    command = [*GOODSTREAM, "usage", path, "--timezone", "UTC", *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1.024 / 1_000


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sacct.txt")
        for what, steps, flags in (
            ("with steps, by account", [".batch", ".0"], ["--by", "label:account"]),
            ("each a job, by job", [], []),
        ):
            write_rows(path, ROWS // 10, steps)
            tenth, _ = usage(path, *flags)
            write_rows(path, ROWS, steps)
            seconds, megabytes = usage(path, *flags)
            parsing = process_cpu_seconds(sys.executable, "-c", PARSE, path, repeats=1)
            print(f"{what}: {seconds / parsing:.1f}x the time that csv takes to parse the rows")
            targets.at_most(f"a million rows, {what}", seconds, 60, " s")
            targets.at_most("their memory", megabytes, 500, " MB")
            targets.at_most("ten times the rows", seconds / tenth, 12)
    targets.exit()
