"""What `goodstream exec` costs a MaxText job, beside the same job without it."""

import contextlib
import os
import signal
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from measure import Targets

from support import maxtext
from support.launched import started
from support.services.local_mode import up

VENV = Path(".venv-maxtext").absolute()
PYTHON = VENV / "bin/python"
TURNS = 300
TURN_SECONDS = 0.8
STEADY_SECONDS = 60
STARTS = 11
STEP = "completed step:"


def start_delay(launcher, folder, env, targets):
    """A small module stands for MaxText, whose own imports vary by several seconds.

    It has the two of them that the adapters need too.
    """
    (folder / "empty").mkdir()
    (folder / "empty/maxtext.py").write_text(
        "from pydantic import BaseModel\n"
        "from google.protobuf import descriptor_pool\n"
        "print('imported', flush=True)"
    )

    def seconds(*before):
        began = time.monotonic()
        with started(*before, PYTHON, "-c", "import maxtext", cwd=folder / "empty", env=env) as job:
            assert job.stdout.readline() == "imported\n"
            taken = time.monotonic() - began
            job.communicate()
        return taken

    delay = statistics.median(seconds(*launcher) - seconds() for _ in range(STARTS))
    targets.at_most("the start's delay", delay, 1, " s")


class Trainer:
    """A MaxText job that runs only in its turn."""

    def __init__(self, stack, before, folder, env):
        folder.mkdir()
        self._log = folder / "log"
        arguments = maxtext.arguments(VENV, folder, steps=100_000)
        command = [*before, PYTHON, *maxtext.PRE_TRAIN, *arguments]
        output = stack.enter_context(self._log.open("w"))
        self.process = stack.enter_context(started(*command, env=env, seconds=3_600, stdout=output))
        while len(self._step_times()) < 20:
            assert self.process.poll() is None, self._log.read_text()[-5_000:]
            time.sleep(0.5)
        os.killpg(self.process.pid, signal.SIGSTOP)

    def step_seconds(self, turn_seconds):
        """The mean in one turn, by MaxText's own log."""
        before = len(self._step_times())
        os.killpg(self.process.pid, signal.SIGCONT)
        time.sleep(turn_seconds)
        os.killpg(self.process.pid, signal.SIGSTOP)
        assert self.process.poll() is None, "the job has ended"
        # The first line ends a step that began in the turn before.
        times = self._step_times()[before + 1 :]
        if len(times) < 3:
            return self.step_seconds(2 * turn_seconds)
        return (times[-1] - times[0]) / (len(times) - 1)

    def _step_times(self):
        return maxtext.times_of(self._log.read_text(), STEP)


def while_training(launcher, folder, env, targets):
    """The two jobs take short turns, since the machine's speed drifts by far more than 1%."""
    with contextlib.ExitStack() as stack:
        ours = Trainer(stack, launcher, folder / "with", env)
        plain = Trainer(stack, [], folder / "without", env)
        pairs = [[job.step_seconds(TURN_SECONDS) for job in (ours, plain)] for _ in range(TURNS)]
        with_it, without = map(statistics.median, zip(*pairs, strict=True))
        excesses = [100 * (a / b - 1) for a, b in pairs]
        error = statistics.stdev(excesses) / TURNS**0.5
        print(f"a step: {1000 * with_it:.1f} ms, and {1000 * without:.1f} ms without exec")
        print(f"the standard error of the next figure: {error:.1f}%")
        targets.at_most("the step time's excess", statistics.median(excesses), 1, "%")

        process = psutil.Process(ours.process.pid)
        before = sum(process.cpu_times()[:2])
        ours.step_seconds(STEADY_SECONDS)
        share = 100 * (sum(process.cpu_times()[:2]) - before) / STEADY_SECONDS
        print(f"the launcher's memory: {process.memory_info().rss / 1e6:.0f} MB")
        targets.at_most("the launcher", share, 1, "% of a core")


if __name__ == "__main__":
    targets = Targets()
    # Local mode runs at its default tick, since it shares the cores with both jobs.
    with (
        tempfile.TemporaryDirectory() as folder,
        up(Path(folder, "up"), "--tick-seconds", "60") as services,
    ):
        env = services.env | maxtext.ENVIRONMENT
        destination = env.pop("GOODSTREAM_DESTINATION")
        # As users have it: the launcher comes from the trainer's own environment.
        launcher = [VENV / "bin/goodstream", "exec", "--destination", destination, "--"]
        start_delay(launcher, Path(folder), env, targets)
        while_training(launcher, Path(folder), env, targets)
    targets.exit()
