"""What to change about a job, from its snapshot alone."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from goodstream.accounting.states import HALTED, OVER, State
from goodstream.accounting.windows.data_warnings import INPUT_BOUND_SHARE
from goodstream.analysis import speed
from goodstream.analysis.words import failure_in_words, present_failure, reason_in_words, stopped_at
from goodstream.common.causes import Cause
from goodstream.common.formatting import format_duration as duration
from goodstream.common.formatting import format_time, format_window
from goodstream.common.periods import Period
from goodstream.common.reasons import NOTICES, Reason
from goodstream.ingest.logs.text.formats import MAXTEXT, MEGATRON, TORCHTITAN
from goodstream.ingest.logs.text.hugging_face import HUGGING_FACE
from goodstream.protos.snapshot_pb2 import Disruption, Failure, Figures, JobSnapshot
from goodstream.storage.health import given_up_at

# Advice that would recover less than this share of the time, or this long, is not given.
_MIN_SHARE = 0.01
_MIN_SECONDS = 300
_MIN_STOPPED_SECONDS = 60
_MIN_FAILURES = 3
# The optimum is flat, so an interval within this factor of it is left alone.
_INTERVAL_SLACK = 1.5
_GOOD_RESTART_SECONDS = 600
_MIN_UNSAVED_SECONDS = 1_800
_STARVED_SHARE = 0.1
_MIN_STEPS = 10
# Ranks always differ a little.
_UNEVEN_SHARE = 0.1
_FUNCTIONS_NAMED = 3
# Every job has some time without a cause, as at its start.
_UNEXPLAINED_SHARE = 0.1
_MIN_UNEXPLAINED_SECONDS = 1
# All ranks meet these, so the host that reported one is not to blame.
_JOB_WIDE = {*NOTICES, Reason.HANG, Reason.COLLECTIVE_TIMEOUT, Reason.UNKNOWN}
_MOST_CHIPS_A_HOST = 8


@dataclass(frozen=True)
class Advice:
    action: str
    evidence: str
    # What following it would have recovered, or would protect.
    seconds: float
    # The same, as a share of the period's elapsed time.
    points: float


@dataclass(frozen=True)
class _Period:
    name: str
    since: float
    figures: Figures
    disruptions: list[Disruption]
    has_start: bool
    # Its count of disruptions has one that no restart has followed, and that has no record.
    has_open_disruption: bool

    def badput(self, cause: Cause) -> float:
        return self.figures.badput_seconds.get(cause, 0)

    @property
    def work_seconds(self) -> float:
        return self.figures.productive_seconds + self.badput(Cause.WASTED_PROGRESS)

    def count(self, some: list[Disruption]) -> int:
        """Only the newest disruptions have records, so this scales up from them."""
        restarts = self.figures.disruptions - self.has_open_disruption
        return round(len(some) * max(restarts / max(len(self.disruptions), 1), 1))

    @property
    def failures(self) -> int:
        """A crash loop that takes no step is one failure."""
        return self.count(
            [
                each
                for each in self.disruptions
                if each.was_training and each.kind != "elastic_scale_up"
            ]
        )

    def advice(
        self, seconds: float, action: str, evidence: str, least_seconds: float = _MIN_SECONDS
    ) -> Iterator[Advice]:
        elapsed = self.figures.elapsed_seconds
        if elapsed and seconds >= max(_MIN_SHARE * elapsed, least_seconds):
            yield Advice(action, evidence, seconds, 100 * seconds / elapsed)


def advise(snapshot: JobSnapshot, period: Period | None = None) -> list[Advice]:
    """An outage that goes on, and then the largest first. There is nothing for a healthy job.

    With a period, the snapshot's cumulative figures are that period's.
    """
    disruptions = list(snapshot.recent_disruptions)
    name = "this period" if period else "its run"
    has_start = period is None or snapshot.started_at > period.since
    is_open = snapshot.has_open_disruption
    run = _Period(name, snapshot.started_at, snapshot.cumulative, disruptions, has_start, is_open)
    recent = run
    size = max(snapshot.windows, default=0)
    since = snapshot.as_of - size
    if size and since > snapshot.started_at and snapshot.state not in OVER:
        records = [each for each in run.disruptions if each.at + each.seconds_down > since]
        name = f"the last {format_window(size)}"
        recent = _Period(name, since, snapshot.windows[size], records, False, is_open)
    not_resuming = [*_not_resuming(snapshot, recent)]
    # Failures of which nothing is known are alike only in that no restart resumes.
    is_explained = not_resuming and snapshot.last_failure.reason == Reason.UNKNOWN
    crash_loop = [] if is_explained else [*_crash_loop(snapshot, run)]
    found = [
        *_faulty_host(snapshot, recent),
        *(
            not_resuming
            or _checkpoint_interval(recent if recent.failures >= _MIN_FAILURES else run)
        ),
        *_repeated_compilation(snapshot, recent),
        *_recompiling(recent),
        *_slow_restarts(recent),
        *_input_bound(recent, snapshot.device_clock or snapshot.settings.measures_waits),
        *_unsaved_work(snapshot, run),
        *_diverged(snapshot, run),
        *_uneven_ranks(snapshot, run),
        *_slowdowns(snapshot, run),
        *_unexplained(snapshot, run),
    ]
    present = crash_loop or [*_not_running(snapshot, run)]
    first = present if snapshot.state in HALTED else []
    return sorted(present + found, key=lambda advice: (advice not in first, -advice.seconds))


def _crash_loop(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    """Given however short the loop has been: it will go on."""
    loop, failure = snapshot.crash_loop, snapshot.last_failure
    if loop.failures >= _MIN_FAILURES:
        seconds = min(snapshot.as_of - loop.since, run.figures.elapsed_seconds)
        yield Advice(
            "Save a checkpoint sooner after each start, or give the job longer."
            if failure.reason in NOTICES
            else "Mend this failure before the next restart.",
            f"It has come {loop.failures:,} times in {duration(seconds)}, with no progress in "
            f"between: {failure_in_words(failure)}",
            seconds,
            100 * seconds / (run.figures.elapsed_seconds or math.inf),
        )


def _faulty_host(snapshot: JobSnapshot, period: _Period) -> Iterator[Advice]:
    costs: list[tuple[Disruption | Failure, float]] = [
        (each, each.seconds_lost + each.seconds_down + each.seconds_to_first_step)
        for each in period.disruptions
    ]
    if present := present_failure(snapshot):
        costs.append((present, snapshot.as_of - present.at))
    local = [each for each, _ in costs if each.host and each.reason not in _JOB_WIDE]
    if not local:
        return
    host, count = Counter(each.host for each in local).most_common(1)[0]
    own = [(each, cost) for each, cost in costs if each.host == host and each in local]
    reasons = Counter(each.reason for each, _ in own)
    # A job on one host has all of its failures there.
    has_others = snapshot.settings.chips > _MOST_CHIPS_A_HOST or any(
        each.host not in ("", host) for each, _ in costs
    )
    stands_out = has_others and count >= _MIN_FAILURES and 2 * count > len(local)
    if stands_out or reasons[Reason.HARDWARE] > 1:
        named = ", ".join(reason_in_words(reason) for reason, _ in reasons.most_common())
        yield from period.advice(
            min(sum(cost for _, cost in own), period.figures.elapsed_seconds),
            f"Take the host {host} out of the job, and have it checked.",
            f"Over {period.name}, {count:,} of {len(costs):,} failures began there ({named}).",
            least_seconds=0,
        )


def _not_running(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    """Given however long the run has been: it will go on."""
    since, elapsed = stopped_at(snapshot), run.figures.elapsed_seconds
    seconds = min(min(snapshot.as_of, given_up_at(snapshot)) - since, elapsed)
    if snapshot.state in HALTED and seconds >= _MIN_STOPPED_SECONDS:
        sign = (
            "Its process is alive, but" if snapshot.state == State.STALLED else "It is not running:"
        )
        evidence = f"{sign} it has taken no step since {format_time(since)} UTC."
        if snapshot.as_of >= given_up_at(snapshot):
            evidence += " After a day of silence it was given up on, and no more time is counted."
        action = "Find out why the job has stopped, and restart it or close it."
        yield Advice(action, evidence, seconds, 100 * seconds / elapsed)


def _not_resuming(snapshot: JobSnapshot, period: _Period) -> Iterator[Advice]:
    """No interval helps a job whose restarts do not use its checkpoints."""
    wasted, saves = period.badput(Cause.WASTED_PROGRESS), period.figures.checkpoint_saves
    if not (failures := period.failures):
        return
    lost = f"Over {period.name}, a failure lost {duration(wasted / failures)} of work on average"
    if not saves and Cause.SAVE in snapshot.settings.unseen:
        yield from period.advice(
            wasted,
            "Save checkpoints more often, or check that restarts resume from the newest.",
            f"{lost}. This log does not show saves. `goodstream exec` would record them.",
        )
    elif not saves:
        yield from period.advice(
            wasted,
            "Save checkpoints, and resume from the newest.",
            f"{lost}, and no save was logged. If it does save, {_how_to_mark_saves(snapshot)}.",
        )
    elif wasted / failures > _INTERVAL_SLACK * (interval := period.work_seconds / saves):
        yield from period.advice(
            wasted - failures * interval / 2,
            "Make restarts resume from the newest checkpoint.",
            f"{lost}, though the job saves every {duration(interval)}.",
        )


def _how_to_mark_saves(snapshot: JobSnapshot) -> str:
    if snapshot.settings.log_format:
        return "`goodstream exec` would record that"
    if snapshot.settings.heartbeat_micros:
        return "put that in `with recorder.saving(step):`"
    return "set enable_checkpoint_cloud_logger"


def _checkpoint_interval(period: _Period) -> Iterator[Advice]:
    failures, saves = period.failures, period.figures.checkpoint_saves
    saving, wasted = period.badput(Cause.SAVE), period.badput(Cause.WASTED_PROGRESS)
    if failures < _MIN_FAILURES or not saving or not saves or not period.work_seconds:
        return
    cost, running = saving / saves, period.work_seconds + saving
    # Wasted work belongs to intervals that a failure cut short.
    between_failures, interval = running / failures, period.figures.productive_seconds / saves
    best = math.sqrt(2 * cost * between_failures)
    if 1 / _INTERVAL_SLACK < interval / best < _INTERVAL_SLACK:
        return
    # A failure loses half an interval on average.
    lost_at_best = running * cost / (best + cost) + failures * best / 2
    step_seconds = period.figures.step_seconds
    steps = f" ({max(round(best / step_seconds), 1):,} steps)" if step_seconds else ""
    yield from period.advice(
        saving + wasted - lost_at_best,
        f"Save a checkpoint every {duration(best)}{steps}, not every {duration(interval)}.",
        f"A save blocks for {duration(cost)}, and {failures:,} failures came "
        f"{duration(between_failures)} apart over {period.name}. "
        f"Saves took {duration(saving)} and rollbacks "
        f"{duration(wasted)}.",
    )


def _repeated_compilation(snapshot: JobSnapshot, period: _Period) -> Iterator[Advice]:
    recompiling = sum(each.seconds for each in period.figures.recompilations)
    compiling = period.badput(Cause.PROGRAM_STARTUP) - recompiling
    starts = period.count([r for r in period.disruptions if r.HasField("seconds_to_first_step")])
    starts += period.has_start and any(record.was_training for record in period.disruptions[:1])
    # The run's first compilation cannot be saved.
    if (again := starts - period.has_start) > 0:
        yield from period.advice(
            compiling * again / starts,
            f"Keep compiled programs across restarts, {_how_to_cache(snapshot)}.",
            f"Over {period.name} the job compiled at {starts:,} starts, for "
            f"{duration(compiling / starts)} each.",
        )


def _how_to_cache(snapshot: JobSnapshot) -> str:
    """Only some logs show which framework a job uses."""
    log_format = snapshot.settings.log_format
    if log_format == MAXTEXT.name:
        return "as with jax_compilation_cache_dir"
    if log_format in (MEGATRON.name, TORCHTITAN.name, HUGGING_FACE.name):
        return "as with TORCHINDUCTOR_CACHE_DIR and TRITON_CACHE_DIR on a disk that lasts"
    return "by putting the compiler's cache on a disk that lasts"


def _recompiling(period: _Period) -> Iterator[Advice]:
    """Given however short the job has been: it will go on, and the cure is simple."""
    found = [each for each in period.figures.recompilations if each.seconds]
    if found:
        named = ", ".join(
            f"{each.function} {'once' if each.count == 1 else f'{each.count:,} times'} "
            f"({duration(each.seconds)})"
            for each in found[:_FUNCTIONS_NAMED]
        )
        yield from period.advice(
            sum(each.seconds for each in found),
            f"Stop {found[0].function} from recompiling: keep its arguments' shapes, types and "
            "static values the same.",
            f"Over {period.name}, in the middle of training, the job recompiled {named}. "
            "jax_explain_cache_misses says why.",
            least_seconds=0,
        )


def _slow_restarts(period: _Period) -> Iterator[Advice]:
    gaps, down, starting, excess, stopped_at = [], 0.0, 0.0, 0.0, None
    for record in period.disruptions:
        stopped_at = record.at if stopped_at is None else stopped_at
        if record.HasField("seconds_to_first_step"):
            restarted_at = record.at + record.seconds_down
            stepped_at = restarted_at + record.seconds_to_first_step
            gaps.append(stepped_at - stopped_at)
            # An outage may have begun before the period.
            excess += max(stepped_at - max(stopped_at + _GOOD_RESTART_SECONDS, period.since), 0)
            down += restarted_at - stopped_at
            starting += record.seconds_to_first_step
            stopped_at = None
    if gaps:
        usual = f", and the median {duration(median(gaps))}" if len(gaps) > 1 else ""
        yield from period.advice(
            # Not all of an outage need have been counted.
            min(excess, sum(period.figures.badput_seconds.values())),
            "Restart the job sooner after a failure."
            if down > starting
            else "Shorten the start-up after a restart.",
            f"The slowest recovery over {period.name} took {duration(max(gaps))}{usual}. "
            f"Waiting for a restart took {duration(down)} in all, and starting up "
            f"{duration(starting)}. "
            f"Counted here is the time beyond {duration(_GOOD_RESTART_SECONDS)} each.",
        )


def _input_bound(period: _Period, is_measured: bool) -> Iterator[Advice]:
    waiting, loading = (
        period.badput(Cause.DATA_LOADING_SYNC),
        period.figures.data_loading_async_seconds,
    )
    evidence = f"Over {period.name} the job waited {duration(waiting)} for data."
    seconds = waiting
    if not is_measured and loading > INPUT_BOUND_SHARE * period.work_seconds:
        seconds += loading - INPUT_BOUND_SHARE * period.work_seconds
        evidence += (
            f" Loading also ran for {duration(loading)} of {duration(period.work_seconds)} of "
            "steps, and may be setting their pace. Counted here is the loading beyond half of that."
        )
    # A job that is starved throughout shows it within moments.
    is_starved = seconds > _STARVED_SHARE * period.figures.elapsed_seconds
    yield from period.advice(
        seconds,
        "Speed up or prefetch the input pipeline.",
        evidence,
        least_seconds=0
        if is_starved and period.figures.steps_completed >= _MIN_STEPS
        else _MIN_SECONDS,
    )


def _unsaved_work(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    """A job that has logged no save may only lack the checkpoint logger."""
    saves, unsaved = run.figures.checkpoint_saves, snapshot.unsaved_seconds
    if saves and snapshot.state in (State.TRAINING, State.STALLED):
        interval = (run.work_seconds - unsaved) / saves
        if unsaved > max(2 * interval, _MIN_UNSAVED_SECONDS):
            yield Advice(
                "Save a checkpoint now, and see why saves have stopped.",
                f"A failure would lose {duration(unsaved)} of work. "
                f"The job used to save every {duration(interval)}.",
                unsaved,
                100 * unsaved / run.figures.elapsed_seconds,
            )


def _diverged(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    seconds, ongoing = run.badput(Cause.DIVERGED), speed.divergence_in_words(snapshot)
    if ongoing and seconds:
        action = "Go back to a checkpoint from before the loss diverged."
        yield Advice(action, ongoing, seconds, 100 * seconds / run.figures.elapsed_seconds)
    else:
        yield from run.advice(
            seconds,
            "Stop the job as soon as its loss stays NaN.",
            f"Over {run.name} it trained for {duration(seconds)} with a loss that was not finite.",
        )


def _uneven_ranks(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    """Given however short the job has been: it will go on."""
    for group in speed.by_host(snapshot.stragglers):
        ranks = speed.ranks_in_words(group)
        action = f"Have {ranks} checked, unless the job puts more work there."
        if group[0].phase == "data":
            action = f"Find out why data comes late to {ranks}."
        evidence = f"On average, {speed.stragglers_in_words(group)}"
        yield from run.advice(speed.lost_seconds(group), action, evidence, least_seconds=0)
    waited = run.figures.imbalance_seconds
    unexplained = waited - speed.lost_seconds(snapshot.stragglers)
    if unexplained > _UNEVEN_SHARE * run.figures.elapsed_seconds:
        evidence = f"Over {run.name} ranks waited {duration(waited)} for the slowest. "
        if together := snapshot.ranks_late_together:
            action = "Even out the work of the pipeline's stages, or of the job's other parts."
            evidence += f"{together:,} are late together, which points to the job's layout."
        else:
            action = "Even out the work within each step, as by packing or sorting sequences."
            evidence += "No rank is late again and again, so no host is to blame."
        if run.figures.steps_completed >= _MIN_STEPS:
            yield from run.advice(unexplained, action, evidence, least_seconds=0)


def _slowdowns(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    """A straggler that explains most of them has its own advice."""
    seconds = run.figures.slow_seconds
    if snapshot.slowdowns and seconds > 2 * speed.lost_seconds(snapshot.stragglers):
        worst = max(snapshot.slowdowns, key=lambda each: each.lost_seconds)
        yield from run.advice(
            seconds,
            f"Find out what changed by step {worst.step:,}: the code, the data or the hosts.",
            speed.slowdown_in_words(worst),
            least_seconds=0,
        )


def _unexplained(snapshot: JobSnapshot, run: _Period) -> Iterator[Advice]:
    """Given however short the job has been: no other advice can be given on that time."""
    seconds, figures = run.badput(Cause.OTHER), run.figures
    is_large = seconds > _UNEXPLAINED_SHARE * figures.elapsed_seconds
    if not is_large or figures.steps_completed < _MIN_STEPS:
        return
    if snapshot.settings.log_format:
        how = (
            "The log does not say what the job did then. Under `goodstream exec`, start-up, "
            "saves, evaluations and waits for data are measured."
        )
    elif snapshot.device_clock:
        saves = "put checkpoints in `with recorder.saving(step):`, "
        how = (
            "The device had no step to run then, as between steps or after the last. In a loop of "
            f"your own, {'' if figures.checkpoint_saves else saves}record each load, and record "
            "the rest as custom events."
        )
    else:
        how = (
            "That is time before the first step or after the last. Record it as training "
            "preparation or a custom event."
        )
    yield from run.advice(
        seconds,
        f"Find out what takes the time under {Cause.OTHER.words}.",
        f"Over {run.name}, {seconds / figures.elapsed_seconds:.0%} of the time has no known "
        f"cause. {how}",
        least_seconds=_MIN_UNEXPLAINED_SECONDS,
    )
