"""What the demo does: a trainer is killed and restarted, and a test suite runs a few times."""

import json
import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress, TaskID

from goodstream.cli.demo import simulated
from goodstream.cli.demo.processes import Child, Processes
from goodstream.cli.errors import UsageError, warn
from goodstream.dashboard.report import bucket_report_page
from goodstream.local.points import Point, read_points
from goodstream.pipeline.scheduler_day import by_day
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.storage.results import Results
from goodstream.trainers.delivery.destination import DestinationError, open_destination

JOB = "demo-pretrain"
FLAVOR = "demo-unit"

_STEPS = 300
_CHECKPOINT_PERIOD = 100
_KILL_AT_STEP = 170
_OUTAGE_SECONDS = 3
# One window shorter than the run, so that they do not all agree.
_WINDOWS_SECONDS = [15, *DEFAULT_WINDOWS_SECONDS]
_TEST_RUNS = 3
_TIMEOUT_SECONDS = 120
_UP_FLAGS = (
    *("--dir=.", "--tick-seconds=1", "--grace-seconds=2"),
    *(f"--{service}-port=0" for service in ("pubsub", "monitoring", "dashboard")),
)


@dataclass(frozen=True)
class Outcome:
    """What the sinks hold at the end."""

    job: JobSnapshot
    suites: list[SuiteSnapshot]
    simulated_jobs: list[JobSnapshot]
    points: list[Point]
    report: bytes


class Scenario:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self._processes = Processes(folder)

    def run(self) -> Outcome:
        with self._processes:
            services = self._processes.start("up", "goodstream.cli", "up", *_UP_FLAGS)
            with self._stage("Starting Pub/Sub, Monitoring and the Beam pipeline"):
                self._adopt_exports(services)
            with self._stage("Training a small transformer", _KILL_AT_STEP) as task:
                self._train(task, f"hang_at_step={_KILL_AT_STEP}")
            with self._stage(f"Killed it with SIGKILL at step {_KILL_AT_STEP}; the job is down"):
                time.sleep(_OUTAGE_SECONDS)
            with self._stage("Training again from the last checkpoint", _STEPS) as task:
                self._train(task)
            # The pipeline counts these while the tests run.
            with self._stage("Publishing a simulated fleet with a month of history"):
                scheduler_days = self._publish_simulation()
            with self._stage("Running a test suite and publishing its reports", _TEST_RUNS) as task:
                self._test(task)
            with self._stage("Reading the bucket and Monitoring"):
                return self._read_sinks(services, scheduler_days)

    @contextmanager
    def _stage(self, description: str, total: int = 1) -> Iterator[TaskID]:
        # Bars are drawn only on a terminal.
        if not self._progress.console.is_terminal:
            self._progress.console.print(f"{description}...")
        task = self._progress.add_task(description, total=total, note="")
        yield task
        self._progress.update(task, completed=total)

    def _adopt_exports(self, services: Child) -> None:
        for line in services.lines():
            name, _, value = shlex.split(line)[1].partition("=")
            self._processes.environment[name] = value
            if name == "GOODSTREAM_MONITORING_HOST":
                return
        services.require_running()

    def _train(self, task: TaskID, *settings: str) -> None:
        """Runs the trainer to its end, or kills it where it hangs."""
        arguments = [
            f"run_name={JOB}",
            "goodput_upload_interval_seconds=0.5",
            f"rolling_windows_seconds={_WINDOWS_SECONDS}",
            f"steps={_STEPS}",
            f"checkpoint_period={_CHECKPOINT_PERIOD}",
            "checkpoint_dir=checkpoints",
            *settings,
        ]
        module = "goodstream.trainers.examples.pretrain"
        trainer = self._processes.start("trainer", module, *arguments)
        with (self._folder / "trainer.jsonl").open("a") as own_timing:
            for line in trainer.lines():
                own_timing.write(line)
                printed = json.loads(line)
                if printed["event"] == "hang":
                    trainer.kill()
                    return
                if printed["event"] == "step":
                    note = f"step {printed['step'] + 1}, loss {printed['loss']:.2f}"
                    self._progress.update(task, completed=printed["step"] + 1, note=note)

    def _test(self, task: TaskID) -> None:
        shutil.copy(Path(__file__).with_name("sample_suite.py"), self._folder / "test_sample.py")
        # Stops pytest from using the settings of a project further up.
        (self._folder / "pytest.ini").touch()
        for run in range(_TEST_RUNS):
            junit_dir = f"reports/{run}"
            junit_flag = f"--junitxml={junit_dir}/test-results-{FLAVOR}-1.xml"
            self._processes.run("pytest", "pytest", "test_sample.py", junit_flag)
            self._processes.run("publish", "goodstream.cli", "publish-tests", junit_dir)
            self._progress.advance(task)

    def _publish_simulation(self) -> set[str]:
        """Gives the days that the scheduler's records touch."""
        environment, batches = self._processes.environment, simulated.simulated_batches(time.time())
        days: set[str] = set()
        # The only way to point the client at the local broker.
        os.environ["PUBSUB_EMULATOR_HOST"] = environment["PUBSUB_EMULATOR_HOST"]
        try:
            with closing(open_destination(environment["GOODSTREAM_DESTINATION"])) as topic:
                for batch in batches:
                    topic.send(batch, _TIMEOUT_SECONDS)
                    days.update(day for day, _ in by_day(batch))
        except DestinationError as error:
            raise UsageError(str(error)) from None
        return days

    def _read_sinks(self, services: Child, scheduler_days: set[str]) -> Outcome:
        results = Results(str(self._folder / "bucket"))
        host = self._processes.environment["GOODSTREAM_MONITORING_HOST"]

        def wait_for(what: str, has_arrived: Callable[[], object]) -> None:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not has_arrived():
                services.require_running()
                if time.monotonic() > deadline:
                    raise UsageError(f"{what} never arrived; see {self._folder / 'up.log'}")
                time.sleep(0.25)

        def test_runs() -> int:
            return sum(suite.windows[_WINDOWS_SECONDS[-1]].runs for suite in results.suites())

        def real_job() -> JobSnapshot:
            return results.job(JOB) or JobSnapshot()

        wait_for("the last test run", lambda: test_runs() == _TEST_RUNS + simulated.TEST_RUNS)
        wait_for("the job's end", lambda: real_job().state == "finished")
        wait_for("the simulated fleet", lambda: len(results.jobs()) > simulated.JOB_COUNT)
        wait_for("its history", lambda: all(results.ledger(each.job) for each in results.jobs()))
        wait_for(
            "the scheduler's records", lambda: scheduler_days <= set(results.allocation_days())
        )
        job = real_job()
        wait_for(
            "the job's last point",
            lambda: any(
                point.time_seconds >= job.last_event_at
                for point in read_points(host, "job/goodput_percent", job=JOB)
            ),
        )
        fleet = [each for each in results.jobs() if each.job != JOB]
        suites = [suite for suite in results.suites() if suite.flavor == FLAVOR]
        return Outcome(job, suites, fleet, read_points(host), bucket_report_page(results, warn))
