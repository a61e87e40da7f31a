"""The jobs of this process, and their part in its forks and its exit."""

import atexit
import sys

from goodstream.trainers.adapters import patches
from goodstream.trainers.config import GoodputConfig, as_goodput_config, get_goodput_job_name
from goodstream.trainers.delivery import link
from goodstream.trainers.job import Job
from goodstream.trainers.log import warn_once
from goodstream.trainers.signals import call_after_fork

_MAXTEXT_METRICS = "maxtext.common.metric_logger"

_jobs: dict[tuple[str, str], Job] = {}


def job_for(config: GoodputConfig) -> Job:
    """This process's one Job of that name and destination. MaxText asks again on each retry."""
    key = (get_goodput_job_name(config), link.launcher_address() or config.goodput_destination)
    return _jobs.get(key) or _jobs.setdefault(key, Job(config))


def recording_job(config: object) -> Job | None:
    """The job, with that config's settings, or None if recording is off. A launcher turns it on."""
    settings = as_goodput_config(config)
    if not link.launcher_address():
        if settings.enable_goodput_recording is False:
            return None
        if not settings.goodput_destination:
            warn_once(
                "destination",
                "this job is not recorded. Set GOODSTREAM_DESTINATION to a topic or a file, "
                "or run it under `goodstream exec`",
            )
            return None
    job = job_for(settings)
    job.settings.configure(settings)
    if _MAXTEXT_METRICS in sys.modules:
        patches.watch(_MAXTEXT_METRICS, "MetricLogger.write_metrics", _abort, "an abort's reason")
    return job


def all_jobs() -> list[Job]:
    return list(_jobs.values())


def running_job() -> Job | None:
    return next((job for job in _jobs.values() if job.running), None)


def _abort(*args: object, **kwargs: object) -> patches.Watch:
    """MaxText calls `sys.exit` if the loss is not finite, and Python then forgets the exception."""
    result = yield
    if isinstance(result.error, SystemExit) and (job := running_job()):
        job.report_error(result.error)


@atexit.register
def _at_exit() -> None:
    for job in all_jobs():
        job.at_exit()


@call_after_fork
def _after_fork_in_child() -> None:
    for job in reversed(_jobs.values()):
        job.after_fork_in_child()
