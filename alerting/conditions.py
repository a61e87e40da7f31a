"""Every alert. A row of `ALERTS` becomes a chat message, a Prometheus rule and a policy.

After a change, `python -m goodstream.deploy.prometheus` rewrites `alerts.yml`.
"""

from collections.abc import Callable

from goodstream.accounting.states import OVER, State
from goodstream.alerting import job_down
from goodstream.alerting.alert import Alert, Observation
from goodstream.alerting.chat import Notification, literal
from goodstream.analysis import speed
from goodstream.analysis.metrics import DAMAGED, WHOLE_RUN
from goodstream.analysis.promql import Dialect
from goodstream.analysis.words import format_goodput, in_words, largest_first
from goodstream.common.formatting import format_duration, format_time
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.storage.health import freshness, is_frozen, is_stale, tick_timeout_seconds

DEFAULT_MIN_GOODPUT_PERCENT = 80

_HOUR_SECONDS = 3_600
_CLEAR_SECONDS = 900
_NOT_OVER = tuple(state.value for state in State if state not in OVER)


def _is_silent(seen: Observation) -> bool | None:
    if seen.bucket_error:
        return True
    return None if seen.awaits_heartbeat else is_stale(seen.health, seen.now)


def _silent_words(seen: Observation) -> Notification:
    health = seen.health
    is_running_twice = health.has_rival and seen.now - health.as_of <= MAX_LAG_SECONDS
    fault = "is running twice" if is_running_twice else "has gone silent"
    if seen.bucket_error:
        details = f"Its bucket cannot be read: {literal(seen.bucket_error)}."
    elif health.as_of:
        details = freshness(health, seen.now)
    else:
        details = f"Pipeline: no heartbeat in {format_duration(seen.now - seen.started_at)}."
    return Notification(f"goodstream {fault}, so no job is watched.", details)


def _is_unreported(seen: Observation) -> bool | None:
    frozen = is_frozen(seen.job, seen.health, seen.now)
    if _is_silent(seen) is False:
        return frozen
    # With no sound pipeline, old figures are its fault and say nothing of the job.
    is_old = frozen or seen.now - seen.job.as_of > MAX_LAG_SECONDS
    return None if is_old or seen.incident("job-unreported").is_open else False


def _unreported_query(dialect: Dialect, _: float) -> str:
    running = dialect.newest("job/state", within="12h", state=("starting", "training", "stalled"))
    return (
        f"({running} == 1 unless {dialect.newest('job/state')})"
        # Otherwise a silent pipeline would open an incident for each job.
        f" and on () {dialect.pipeline_alive()}"
    )


def _has_low_goodput(seen: Observation) -> bool | None:
    """It is judged only by an hour that is clear of the job's start-up, outages and pauses."""
    job, down = seen.job, seen.incident(job_down.KEY)
    hour, run = job.windows.get(_HOUR_SECONDS), job.cumulative
    if hour is None or not hour.HasField("goodput_percent") or hour.paused_seconds:
        return None
    trained_before = run.productive_seconds > hour.productive_seconds + 1
    has_started_up = trained_before or run.elapsed_seconds >= 2 * _HOUR_SECONDS
    was_down = down.is_open or job.as_of - down.closed_at < _HOUR_SECONDS
    if was_down or not has_started_up or job.state in OVER or job_down.is_history(seen):
        return None
    return hour.goodput_percent < seen.min_goodput


def _low_goodput_words(seen: Observation) -> Notification:
    hour = seen.job.windows[_HOUR_SECONDS]
    lost = job_down.cost(seen.job, hour.elapsed_seconds - hour.productive_seconds)
    details = f"It was {format_goodput(hour)} over the last hour, which lost {lost}."
    for cause in largest_first(hour)[:1]:
        seconds = format_duration(hour.badput_seconds[cause])
        details += f" The largest cause is {literal(in_words(cause))}, with {seconds}."
    headline = f"{literal(seen.job.job)} has goodput under {seen.min_goodput:g}%."
    return Notification(headline, details)


def _low_goodput_query(dialect: Dialect, level: float) -> str:
    """A job that has no 1h window is judged by the growth of its whole run's totals."""
    productive, elapsed = (
        f"delta({dialect.series(metric, window=WHOLE_RUN)}[1h])"
        for metric in ("job/productive_seconds", "job/elapsed_seconds")
    )
    own = dialect.newest("job/goodput_percent", window="1h")
    grown = f"max by ({dialect.subject('job')}) (100 * {productive} / {elapsed})"
    # One that has recorded no step has no goodput in any window.
    has_goodput = f"{dialect.newest('job/productive_seconds', window=WHOLE_RUN)} > 0"
    return (
        f"({own} or ({grown} and {has_goodput})) < {level:g}"
        # Starting up takes much of any job's first hour.
        f" and {dialect.newest('job/elapsed_seconds', window=WHOLE_RUN)} >= {_HOUR_SECONDS}"
        f" and {dialect.newest('job/state', state=_NOT_OVER)} == 1"
    )


def _is_slow(seen: Observation) -> bool | None:
    """A job that has stopped may be just as slow when it is back."""
    is_told = seen.job.state == State.TRAINING or seen.job.state in OVER
    return speed.is_slow(seen.job) if is_told else None


def _slow_words(seen: Observation) -> Notification:
    late, slowdown = speed.by_host(speed.late_now(seen.job)), speed.slowdown_now(seen.job)
    details = [speed.slowdown_in_words(slowdown)] if slowdown else []
    details += [f"On average, {speed.stragglers_in_words(each, literal)}" for each in late[:3]]
    headline = "is held up by a straggler" if late else "has slowed down"
    return Notification(f"{literal(seen.job.job)} {headline}.", " ".join(details))


def _has_diverged(seen: Observation) -> bool | None:
    """A restart has no loss until it trains."""
    if seen.job.state == State.STARTING or job_down.is_history(seen):
        return None
    return seen.job.HasField("diverged_since")


def _if_training(words: str) -> Callable[[Observation], Notification | None]:
    def closing(seen: Observation) -> Notification | None:
        is_training = seen.job.state == State.TRAINING
        return Notification(f"{literal(seen.job.job)} {words}.") if is_training else None

    return closing


# An alert that inhibits others comes before them, so add new ones at the end.
_ROWS = (
    Alert(
        key="pipeline-silent",
        title="pipeline silent",
        severity="CRITICAL",
        group="pipeline",
        advice="The pipeline is stopped or far behind, or its metrics are not arriving. "
        "No job is being watched.",
        test=_is_silent,
        # Unlike an absence condition, this needs no first point and never times out.
        query=lambda dialect, _: f"absent({dialect.pipeline_alive()})",
        wait_minutes=0,
        inhibits=True,
        opening=_silent_words,
        closing=lambda _: Notification("goodstream is back, and jobs are watched again."),
    ),
    Alert(
        key="job-unreported",
        title="job unreported",
        severity="WARNING",
        group="job",
        advice="The job's figures stopped while it was running, so no other alert covers it. "
        "Look at the rejects in `goodstream status` and the pipeline's log.",
        test=_is_unreported,
        query=_unreported_query,
        wait_minutes=10,
        # After a start or an outage the heartbeat is back before the jobs have ticked.
        wait_seconds=lambda seen: tick_timeout_seconds(seen.health),
        inhibits=True,
        opening=lambda seen: Notification(
            f"{literal(seen.job.job)} has stale figures, so it is not watched.",
            f"They stopped at {format_time(seen.job.as_of)} UTC, when its state was "
            f"{literal(seen.job.state)}. The pipeline is running. `goodstream status` says more.",
        ),
        closing=lambda seen: Notification(
            f"{literal(seen.job.job)} has fresh figures again.",
            f"Its state is {literal(seen.job.state)}.",
        ),
    ),
    Alert(
        key=job_down.KEY,
        title="job down or stalled",
        severity="ERROR",
        group="job",
        advice="The job is stalled, down or failed. `goodstream status JOB` shows since when.",
        test=lambda seen: job_down.began_at(seen) is not None,
        # One series a job, so that going from stalled to down does not restart the wait.
        query=lambda dialect, _: (
            f"{dialect.newest('job/state', state=('stalled', 'down', 'failed'))} == 1"
        ),
        wait_minutes=5,
        wait_seconds=lambda _: 0,
        began_at=job_down.began_at,
        opening=job_down.opening,
        closing=job_down.closing,
    ),
    Alert(
        key="low-goodput",
        title="low 1h goodput",
        severity="WARNING",
        group="job",
        advice="The job was under {min_goodput}% productive in the last hour. "
        "`goodstream status JOB` shows where the time went.",
        test=_has_low_goodput,
        query=_low_goodput_query,
        wait_minutes=10,
        wait_seconds=lambda _: 0,
        # Goodput that hovers at the level is told once.
        clear_seconds=_HOUR_SECONDS,
        opening=_low_goodput_words,
        closing=lambda _: None,
    ),
    Alert(
        key="rejects",
        title="rejects",
        severity="WARNING",
        group="pipeline",
        advice="The pipeline could not use some of its input. "
        "`goodstream status` shows the causes.",
        test=None,
        query=lambda dialect, _: f"{dialect.newest('pipeline/seconds_since_last_reject')} < 900",
        wait_minutes=0,
    ),
    Alert(
        key="damaged-objects",
        title="damaged objects",
        severity="WARNING",
        group="bucket",
        advice="A snapshot is damaged or of a newer version, so no other alert covers it. "
        "`goodstream status` names it.",
        test=None,
        query=lambda *_: f"max by (kind) (last_over_time({DAMAGED.prometheus_name}[10m])) > 0",
        wait_minutes=5,
        needs_scrape=True,
    ),
    Alert(
        key="diverged",
        title="loss diverged",
        severity="ERROR",
        group="job",
        advice="The job's loss is NaN or infinite, so its steps are wasted. "
        "Go back to a checkpoint from before `goodstream status JOB` says that it began.",
        test=_has_diverged,
        query=lambda dialect, _: f"{dialect.newest('job/has_diverged')} == 1",
        wait_minutes=0,
        clear_seconds=_CLEAR_SECONDS,
        opening=lambda seen: Notification(
            f"{literal(seen.job.job)} has diverged.", speed.divergence_in_words(seen.job)
        ),
        closing=_if_training("has a finite loss again"),
    ),
    Alert(
        key="slow",
        title="straggler or slowdown",
        severity="WARNING",
        group="job",
        advice="A rank holds the job up, or its steps have become slower. "
        "`goodstream status JOB` shows which, since when and at what cost.",
        test=_is_slow,
        query=lambda dialect, _: f"{dialect.newest('job/is_slow')} == 1",
        wait_minutes=5,
        # Neither is reported until it has lasted.
        wait_seconds=lambda _: 0,
        clear_seconds=_CLEAR_SECONDS,
        opening=_slow_words,
        closing=_if_training("is up to speed again"),
    ),
)
ALERTS = {alert.key: alert for alert in _ROWS}
