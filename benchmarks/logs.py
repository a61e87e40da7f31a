"""The cost of replaying long logs, beside Python loops that only read them."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import GOODSTREAM, Targets, process_cpu_seconds

from support.simulated.outputs import Megatron
from support.simulated.simulator import EPOCH

JSON_STEPS = 2_000_000
TEXT_BYTES = 500_000_000
ROUNDS = 3

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
READ = "import sys\nfor line in open(sys.argv[1]): pass"
PEAK = (
    "import resource, subprocess, sys\n"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
# What else Megatron prints in a step of a run with timers, or with a chatty data loader.
CHATTER = " 7:     forward-backward ...............................: (1203.11, 1244.98)"


def replay(path):
    return [*GOODSTREAM, "replay", path, "--timezone", "UTC", "--json"]


def peak_megabytes(command):
    """A small process starts it, since a child's peak includes its parent's."""
    done = subprocess.run([sys.executable, "-c", PEAK, *command], check=True, capture_output=True)
    return int(done.stdout) * 1024 / 1e6


def cpu_ratio(path, loop):
    """Taken in turn, so that a change in the machine's speed hits both."""
    commands = replay(path), [sys.executable, "-c", loop, path]
    rounds = [[process_cpu_seconds(*each, repeats=1) for each in commands] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    print(f"{path.name}: replay {ours:.2f} s, the loop {theirs:.2f} s")
    return ours / theirs


def step_entries(folder, targets):
    path = folder / "entries"
    with path.open("w") as file:
        print(json.dumps({"job_name": "job", "job_start_time": EPOCH}), file=file)
        for step in range(JSON_STEPS):
            seconds = round(EPOCH + 60 + 1.05 * step + 0.000_137 * (step % 97), 6)
            entry = {"job_name": "job", "step_count": step, "step_start_time": seconds}
            print(json.dumps(entry), file=file)
    targets.at_most("step entries, CPU against json.loads", cpu_ratio(path, PARSE), 1)
    targets.at_most("step entries, memory", peak_megabytes(replay(path)), 200, " MB")


def write_text(path, size, other_lines):
    output = Megatron(target=10**7).start()
    with path.open("w") as file:
        while file.tell() < size:
            for _ in range(500):
                output.train(1, 1.25).say(*[CHATTER] * other_lines)
            file.write(output.save(5).take())
    return path


def text(folder, targets, name, other_lines):
    path = folder / name
    small = peak_megabytes(replay(write_text(path, TEXT_BYTES / 5, other_lines)))
    large = peak_megabytes(replay(write_text(path, TEXT_BYTES, other_lines)))
    print(f"{name}: {small:.0f} MB for a fifth of the log, {large:.0f} MB for all")
    targets.at_most(f"{name}, memory for five times the log", large / small, 1.5)
    targets.at_most(f"{name}, CPU against reading the lines", cpu_ratio(path, READ), 5)


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        step_entries(Path(folder), targets)
        text(Path(folder), targets, "a step in 13 lines", 12)
        text(Path(folder), targets, "a step in every line", 0)
    targets.exit()
