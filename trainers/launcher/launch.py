"""What the launcher makes of what it hears: the job's name, whether to publish, and the outcome.

The job starts with the launcher, but only the trainer can tell its name and this host's rank. So
the first events are held for a while. A command may run several trainers, or one several times.
"""

import copy
import math
import signal
import time
from collections.abc import Sequence
from threading import Thread

from goodstream.common.reasons import Reason
from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import failures
from goodstream.trainers.config import GoodputConfig
from goodstream.trainers.delivery import link
from goodstream.trainers.delivery.sender import SPOOL_AFTER_SECONDS, Sender
from goodstream.trainers.events import FROM_ANY_RANK, Event, now_micros
from goodstream.trainers.identity import chips, names, rank, scheduler, slurm
from goodstream.trainers.launcher import slurm_ending
from goodstream.trainers.launcher.last_run import LastRun
from goodstream.trainers.launcher.launched_job import LaunchedJob
from goodstream.trainers.launcher.local_ranks import LocalRanks
from goodstream.trainers.launcher.post_mortem import PostMortem

# How long the command has to import a framework, if the job has a name and if it has none.
_NAMED_HOLD_SECONDS = 5.0
_UNNAMED_HOLD_SECONDS = 30.0
# After a trainer has gone without a word, the command has this long to exit and so say why.
_EXIT_SECONDS = 0.25
_PREEMPTING = (signal.SIGTERM, signal.SIGHUP)
_STOPPING = (*_PREEMPTING, signal.SIGINT, signal.SIGXCPU)
# By default Slurm kills a job half a minute after its signal.
_ASKING_SECONDS = 3
_ROLE = "launcher"


class Launch:
    """Used from one thread.

    Args:
        config: its `goodput_job_name` beats the trainer's name, and its `run_name` does not.
        command: it names a job that nobody else does.
        address: that of the socket to which the trainers send.
    """

    def __init__(
        self, config: GoodputConfig, command: Sequence[str], started_micros: int, address: str
    ) -> None:
        self._config, self._started_micros, self._address = config, started_micros, address
        given_name = config.goodput_job_name or config.run_name
        self._default_name = given_name or names.of_command(command)
        self._is_name_guessed = not given_name
        slurm.announce(_ROLE, self._default_name)
        self._last_run = LastRun(config.goodput_destination, command)
        self._began = time.monotonic()
        self._hold_seconds = _NAMED_HOLD_SECONDS if given_name else _UNNAMED_HOLD_SECONDS
        self.is_follower = bool(
            rank.framework_rank() or rank.launcher_rank() or scheduler.pod_index()
        )
        self._was_preempted = False
        self._asking: Thread | None = None
        # The job that has the launcher's start, until a trainer claims it.
        self._unclaimed: LaunchedJob | None = self._start(self._default_name, may_publish=None)
        self._claimed: dict[str, LaunchedJob] = {}
        # The jobs of other ranks than the first, which publish only what any rank may.
        self._followed: dict[str, LaunchedJob] = {}
        # One that this command left under a guessed name, and that is being closed.
        self._closed: list[LaunchedJob] = []
        self.ranks = LocalRanks(address)
        self._post_mortem = PostMortem()
        # When `torchrun` restarted its ranks, until the first has started its job.
        self._restarted_micros = 0

    @property
    def has_stepped(self) -> bool:
        return any(job.has_stepped for job in self._claimed.values())

    def on_wait(self) -> None:
        self._hold_seconds = rank.LONGEST_HOLD_SECONDS
        if self._unclaimed:
            self._unclaimed.prepare_since(self._started_micros)

    def on_name(self, name: str) -> None:
        """The trainer knows its name, though it has yet to start."""
        self._default_name, self._is_name_guessed = self._config.goodput_job_name or name, False
        slurm.announce(_ROLE, self._default_name)
        if self._unclaimed and self._unclaimed.may_publish is None:
            self._unclaimed.sender.job = self._default_name

    def on_no_evidence(self) -> None:
        self._config = self._config.model_copy(update={"goodput_send_evidence": False})
        for job in self._jobs():
            job.change_settings(skip_evidence=True)

    def on_follower(self, name: str) -> None:
        """The first rank may still turn out to be another process of the same command."""
        self.is_follower = not self._claimed
        if name:
            self._follow(self._config.goodput_job_name or name)

    def on_batch(self, batch: EventBatch, connection: object) -> None:
        name = self._config.goodput_job_name or batch.job
        is_first_rank = any(each.kind not in FROM_ANY_RANK for each in batch.events)
        if is_first_rank and name not in self._claimed:
            self._claimed[name] = self._claim(name)
        job = self._claimed.get(name) or self._follow(name)
        for event in batch.events:
            self._post_mortem.on_event(event)
            if event.kind == Event.FAILURE:
                self._post_mortem.correct(event, self._was_preempted)
            if event.kind == Event.JOB_START:
                self._end_if_vanished(job)
                self._restarted_micros = 0
                job.connection, job.trainer_pid = connection, event.process.pid
            job.on_event(event)

    def on_crash(self, crash: Event) -> None:
        self.ranks.identify(crash, has_first_rank=bool(self._claimed))
        self._post_mortem.on_crash(crash)

    def on_ranks_failed(self, failure: Event) -> None:
        """`torchrun` may start them again, so its own exit may never tell of this."""
        if self._was_preempted:
            return
        job = self._newest()
        self._start_unseen_attempt(job)
        self.ranks.identify(failure, has_first_rank=False)
        for each in filter(None, [self._post_mortem.recent_crash(), failure]):
            self._report(job, each, each.time_micros)
        self._post_mortem.forget()
        if job.outcome in (None, Event.OUTCOME_UNKNOWN):
            job.end(Event.FAILED, job.vanished_micros)

    def on_ranks_restarted(self, time_micros: int) -> None:
        self.ranks.on_restart()
        if self._newest().outcome is not None:
            self._restarted_micros = time_micros

    def on_disconnect(self, connection: object) -> None:
        self.ranks.on_disconnect(connection)
        for job in self._claimed.values():
            if job.connection is connection and job.outcome is None:
                job.vanished_micros = now_micros()

    def on_signal(self, number: int, time_micros: int) -> None:
        if number == signal.SIGTERM and not self._asking and slurm_ending.should_ask():
            sender = self._newest().sender
            self._asking = Thread(target=self._ask_slurm, args=(sender, time_micros), daemon=True)
            self._asking.start()
        if number in _PREEMPTING:
            self._was_preempted = True
            for job in self._jobs():
                if job.outcome is None:
                    job.sender.publish(Event(kind=Event.PREEMPTION, time_micros=now_micros()))
        if number in _STOPPING:
            stop = failures.from_signal(signal.Signals(number))
            self.ranks.keep_rank_if_alone(stop)
            self._report(self._newest(), stop, time_micros)
            # SIGKILL may come before the trainer's end, so the events go out or to the spool now.
            self._newest().sender.flush(SPOOL_AFTER_SECONDS)

    def _ask_slurm(self, sender: Sender, time_micros: int) -> None:
        """On a thread of its own, so that the trainer's last events are not held up."""
        if failure := slurm_ending.why_ending(self._started_micros / 1e6):
            sender.publish(Event(kind=Event.FAILURE, time_micros=time_micros, failure=failure))

    def tick(self) -> float:
        """Does what is due. Returns the seconds until the next call is, at most."""
        for job in self._claimed.values():
            if now_micros() - job.vanished_micros >= _EXIT_SECONDS * 1e6:
                self._end_if_vanished(job)
        self._post_mortem.oom_kills.sample()
        death = self.ranks.untold_death
        if death and now_micros() - death.time_micros >= _EXIT_SECONDS * 1e6:
            self._report_death(self._newest())
        if frozen := self.ranks.find_frozen():
            self._newest().sender.publish(frozen)
        hold_left = self._began + self._hold_seconds - time.monotonic()
        if hold_left <= 0:
            self._release()
        has_vanished = any(job.vanished_micros for job in self._claimed.values())
        exit_left = _EXIT_SECONDS if has_vanished or self.ranks.untold_death else math.inf
        waits = [hold_left, max(self.ranks.seconds_until_frozen(), 0.01), exit_left]
        return min(seconds for seconds in waits if seconds > 0)

    def finish(self, status: int, command_pid: int) -> None:
        """Publishes the end. `status` is the command's, or minus the signal that killed it."""
        for job in self._claimed.values():
            # A shell's success, as after `| tee`, says nothing of a trainer that it ran.
            if not (status or self._was_preempted or job.trainer_pid == command_pid):
                self._end_if_vanished(job)
        if status and self._is_name_guessed and self._last_run.known_name:
            # It failed too soon to give its name, which it has given before.
            self.on_name(self._last_run.known_name)
        self._release()
        if self._was_preempted or -status in _PREEMPTING:
            outcome = Event.PREEMPTED
        else:
            outcome = Event.FAILED if status else Event.SUCCEEDED
        newest = self._newest()
        self._start_unseen_attempt(newest)
        if status:
            seen = self.ranks.of_exit(status)
            told = self._post_mortem.of_exit(seen)
            if told.failure.is_consequence:
                self._report_death(newest)
            self._report(
                newest, told, min(newest.vanished_micros or now_micros(), told.time_micros)
            )
        for job in self._jobs():
            # A trainer cannot see its exit status. One that succeeded is not preempted later.
            is_corrected = job is newest and job.outcome == Event.SUCCEEDED
            is_open = job.outcome in (None, Event.OUTCOME_UNKNOWN)
            if is_open or (is_corrected and outcome == Event.FAILED):
                job.end(outcome, job.vanished_micros)
        self._note_for_next_run(newest)
        if self._asking:
            self._asking.join(_ASKING_SECONDS)
        for job in *self._jobs(), *self._closed:
            job.sender.stop(self._config.goodput_flush_timeout_seconds)

    def _close_guessed_job(self, true_name: str) -> None:
        """The last run failed before it could give its name. Nothing will restart that job."""
        guess = self._last_run.guessed_name
        if guess not in ("", true_name) and not self._closed:
            job = LaunchedJob(guess, self._config, start_id=0, may_publish=True)
            self._closed.append(job)
            job.sender.publish(Event(kind=Event.CLOSE, time_micros=self._started_micros))

    def _note_for_next_run(self, job: LaunchedJob) -> None:
        if not job.may_publish:
            return
        name = job.sender.job
        is_guess = job is self._unclaimed and (self._is_name_guessed or name != self._default_name)
        if not is_guess:
            self._close_guessed_job(name)
        self._last_run.replace("" if job.outcome == Event.SUCCEEDED else name, is_guess)

    def _jobs(self) -> list[LaunchedJob]:
        unclaimed = filter(None, [self._unclaimed])
        return [*self._claimed.values(), *unclaimed, *self._followed.values()]

    def _newest(self) -> LaunchedJob:
        """The one that the command's own fate tells of."""
        if self._claimed:
            return next(reversed(self._claimed.values()))
        if self._unclaimed and not self.is_follower:
            return self._unclaimed
        return self._follow(next(reversed(self._followed), self._default_name))

    def _follow(self, name: str) -> LaunchedJob:
        if name not in self._followed:
            self._followed[name] = self._new_job(name, may_publish=False)
        return self._followed[name]

    def _report(self, job: LaunchedJob, failure: Event, time_micros: int) -> None:
        failure.time_micros = time_micros
        failure.ClearField("process")
        self._post_mortem.correct(failure, self._was_preempted)
        job.sender.publish(failure)

    def _new_job(self, name: str, may_publish: bool | None) -> LaunchedJob:
        job = LaunchedJob(name, self._config, link.start_id(self._address), may_publish)
        self._count_chips(job, slurm_tasks=None)
        return job

    def _count_chips(self, job: LaunchedJob, slurm_tasks: int | None) -> None:
        job.change_settings(chips=self._config.goodput_chips or chips.allocated(slurm_tasks).number)

    def _start(self, name: str, may_publish: bool | None) -> LaunchedJob:
        job = self._new_job(name, may_publish)
        job.start_with_launcher(self._started_micros)
        return job

    def _release(self) -> None:
        """No trainer has spoken, so what is known by now decides."""
        job = self._unclaimed
        if job is None:
            return
        if job.may_publish is None and not self.is_follower:
            tasks = slurm.tasks_named(_ROLE, self._default_name, with_silent=True)
            self.is_follower = tasks[0] != slurm.task()
            self._count_chips(job, len(tasks))
        if self.is_follower:
            self._unclaimed = None
            self._withdraw(job)
        elif job.may_publish is None:
            job.may_publish = True
            job.sender.hurry()

    def _claim(self, name: str) -> LaunchedJob:
        job, self._unclaimed, self.is_follower = self._unclaimed, None, False
        self._close_guessed_job(name)
        if job is None:
            return self._new_job(name, may_publish=True)
        if job.may_publish and job.sender.job != name:
            self._withdraw(job)
            job = self._start(name, may_publish=True)
        job.sender.job = name
        job.prepare_since(self._started_micros)
        job.may_publish = True
        return job

    def _withdraw(self, job: LaunchedJob) -> None:
        """If the rank or the name came too late, what was published must not look like a death."""
        job.may_publish = bool(job.may_publish)
        job.end(Event.SUCCEEDED)
        job.sender.stop(self._config.goodput_flush_timeout_seconds)

    def _end_if_vanished(self, job: LaunchedJob) -> None:
        """The command lives on without its trainer, as `torchrun` does to restart it."""
        if micros := job.vanished_micros:
            if self.ranks.has_death:
                self._report_death(job)
            else:
                self._report(
                    job, failures.failure(Reason.UNKNOWN, link.ENDED_WITHOUT_A_WORD), micros
                )
            job.end(Event.FAILED, micros)

    def _report_death(self, job: LaunchedJob) -> None:
        """Only of the first rank to die, since the others may then be killed."""
        if (death := self.ranks.untold_death) is not None:
            self.ranks.untold_death = None
            self._report(job, copy.copy(death), death.time_micros)

    def _start_unseen_attempt(self, job: LaunchedJob) -> None:
        """One whose ranks did not come as far as to start their job, as at a failed rendezvous."""
        if self._restarted_micros:
            # An end and a start in one millisecond could not be told apart.
            micros = max(self._restarted_micros, job.ended_micros + 1_000)
            self._restarted_micros = 0
            job.start_with_launcher(micros)
            job.prepare_since(micros)
