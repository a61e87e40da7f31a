"""The probe's steps in order, and what each one finds."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from google.api_core.exceptions import ClientError
from google.auth.exceptions import GoogleAuthError

from goodstream.accounting.states import State
from goodstream.common.formatting import format_duration
from goodstream.deploy.probe import job as synthetic
from goodstream.deploy.probe import remedies
from goodstream.deploy.probe.sinks import BucketReader, MonitoringReader, SinkReader
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.storage.bucket import BucketError, open_bucket
from goodstream.storage.results import Results
from goodstream.trainers.delivery.destination import Destination, DestinationError

_POLL_SECONDS = 1
_PUBLISH_SECONDS = 20
# The first may have been under way already. The second shows that they go on without input.
_HEARTBEATS = 2
_RUNNING = (State.STARTING, State.TRAINING, State.STALLED)


class Outcome(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    # An earlier hop failed, so this one says nothing.
    SKIP = "SKIP"
    # The job, or some of it, was not removed.
    LEFT = "LEFT"


class Finding(NamedTuple):
    outcome: Outcome
    hop: str
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class Probe:
    """Checks one deployment.

    Attributes:
        timeout_seconds: For each wait: the heartbeats, the job's death, and its last tick.
        interrupted: Ends the checks. It is cleared for the clean-up, whose wait it can end too.
        tell: Gets each finding as soon as it is known.
    """

    topic: Destination
    bucket: str
    project: str
    timeout_seconds: float
    interrupted: threading.Event
    tell: Callable[[Finding], None]

    def run(self, job: str) -> None:
        bucket = BucketReader(Results(self.bucket))
        sinks = [bucket, MonitoringReader(self.project)]
        beats = self._new_heartbeats(sinks)
        if self.interrupted.is_set():
            return
        heartbeat = self._judge_heartbeats(beats, sinks)
        self.tell(heartbeat)
        started = time.monotonic()
        try:
            synthetic.publish_start(self.topic, job, _PUBLISH_SECONDS)
        except DestinationError as error:
            self._not_published(job, error, sinks)
            return
        may_show = False
        try:
            took = format_duration(time.monotonic() - started)
            self.tell(Finding(Outcome.PASS, "topic", f"took the job's events in {took}"))
            if heartbeat.outcome is Outcome.PASS:
                findings = list(self._judge_job(job, sinks, started))
                may_show = bool(bucket.shown) or (self.interrupted.is_set() and not bucket.error)
            else:
                skipped = Finding(Outcome.SKIP, "pipeline", "no timely heartbeat was seen")
                findings = [skipped, *map(_unreached, sinks)]
            for finding in findings:
                self.tell(finding)
        finally:
            self.interrupted.clear()
            self.tell(self._clean_up(job, may_show))

    def clean(self) -> None:
        """Ends and removes the jobs that earlier probes left. Raises BucketError."""
        jobs = synthetic.jobs_in(open_bucket(self.bucket))
        if not jobs:
            self.tell(Finding(Outcome.PASS, "clean-up", "the bucket has no probe's job"))
        for job in jobs:
            snapshot = Results(self.bucket).job(job)
            is_over = snapshot is None or snapshot.state == State.FINISHED
            self.tell(self._delete(job) if is_over else self._clean_up(job, may_show=True))

    def _polls(self) -> Iterator[None]:
        deadline = time.monotonic() + self.timeout_seconds
        yield
        # A signal's handler sets the event, and must not find its lock held by a wait.
        while time.monotonic() < deadline and not self.interrupted.is_set():
            time.sleep(_POLL_SECONDS)
            yield

    def _new_heartbeats(self, sinks: list[SinkReader]) -> list[Health]:
        """Those that come from now on, in the sink that shows most. Nothing is published yet."""
        old: dict[SinkReader, set[float]] = {}
        new: dict[SinkReader, dict[float, Health]] = {sink: {} for sink in sinks}
        subscription = ""
        for _ in self._polls():
            for sink in sinks:
                if (beats := sink.heartbeats()) is None:
                    continue
                # The bucket is one pipeline's, and a project's metrics may have several.
                if beats and isinstance(sink, BucketReader):
                    subscription = beats[0].subscription
                known = old.setdefault(sink, {beat.as_of for beat in beats})
                for beat in beats:
                    is_ours = subscription in ("", beat.subscription)
                    if is_ours and beat.as_of not in known and not beat.stopped:
                        new[sink][beat.as_of] = beat
            most = max(map(len, new.values()))
            if most >= _HEARTBEATS or all(sink.is_given_up for sink in sinks):
                break
        return list(max(new.values(), key=len).values())

    def _judge_heartbeats(self, beats: list[Health], sinks: list[SinkReader]) -> Finding:
        if all(sink.error for sink in sinks):
            return Finding(Outcome.SKIP, "heartbeat", "neither sink can be read")
        if len(beats) < _HEARTBEATS:
            text = f"{'only one' if beats else 'none'} came in {self._timeout}"
            return Finding(Outcome.FAIL, "heartbeat", text, remedies.NO_HEARTBEAT)
        lag_seconds = max(beat.lag_seconds for beat in beats)
        text = (
            f"lag {format_duration(lag_seconds)} {self._load()}; "
            f"alerts allow {format_duration(MAX_LAG_SECONDS)}"
        )
        if lag_seconds > MAX_LAG_SECONDS:
            return Finding(Outcome.FAIL, "heartbeat", text, remedies.LAG)
        return Finding(Outcome.PASS, "heartbeat", text)

    def _load(self) -> str:
        """Others' messages move the watermark, which hides how it does on its own."""
        with suppress(BucketError):
            results = Results(self.bucket).tolerant(lambda _: None)
            if results.health() is not None:
                running = sum(snapshot.state in _RUNNING for snapshot in results.jobs())
                if running:
                    return f"on a subscription that is not idle (running jobs: {running})"
                return "on an idle subscription"
        return "on a subscription that may not be idle"

    def _judge_job(self, job: str, sinks: list[SinkReader], died: float) -> Iterator[Finding]:
        for _ in self._polls():
            for sink in sinks:
                sink.look_for(job)
            if all(State.DOWN in sink.shown or sink.is_given_up for sink in sinks):
                break
        if self.interrupted.is_set():
            return
        if shown := [moment for sink in sinks for moment in sink.shown.values()]:
            text = f"reported on the job after {format_duration(min(shown) - died)}"
            yield Finding(Outcome.PASS, "pipeline", text)
            yield from (self._judge_sink(sink, died) for sink in sinks)
        else:
            text = f"has a heartbeat, but no sink showed the job in {self._timeout}"
            yield Finding(Outcome.FAIL, "pipeline", text, remedies.NO_JOB)
            yield from map(_unreached, sinks)

    def _judge_sink(self, sink: SinkReader, died: float) -> Finding:
        if State.DOWN in sink.shown:
            delay = format_duration(sink.shown[State.DOWN] - died)
            return Finding(Outcome.PASS, sink.hop, f"showed it down {delay} after it died")
        if sink.error:
            return _unreached(sink)
        if sink.shown:
            text = f"showed the job, but not as down in {self._timeout}"
            return Finding(Outcome.FAIL, sink.hop, text, remedies.NOT_DOWN)
        text = f"did not show the job in {self._timeout}"
        return Finding(Outcome.FAIL, sink.hop, text, sink.write_remedy)

    def _not_published(self, job: str, error: DestinationError, sinks: list[SinkReader]) -> None:
        self.tell(Finding(Outcome.FAIL, "topic", str(error), remedies.for_publishing(error)))
        self.tell(Finding(Outcome.SKIP, "pipeline", "there is no job to see"))
        for sink in sinks:
            self.tell(_unreached(sink))
        # Unless it was refused, the message may have arrived and only the answer been lost.
        if not isinstance(error.__cause__, ClientError | GoogleAuthError):
            self.tell(self._clean_up(job, may_show=False))

    def _clean_up(self, job: str, may_show: bool) -> Finding:
        """Objects that are deleted before the job's last tick would be written again."""
        try:
            end_at = synthetic.publish_end(self.topic, job)
        except DestinationError as error:
            text = f"{job} could not be ended. If it arrived, it is down for a day: {error}"
            return Finding(Outcome.FAIL, "clean-up", text, remedies.CLEAN_LATER)
        for _ in self._polls() if may_show else ():
            with suppress(BucketError):
                snapshot = Results(self.bucket).job(job)
                if snapshot and snapshot.state == State.FINISHED and snapshot.as_of >= end_at:
                    return self._delete(job)
        text = f"{job} was ended. A pipeline that reads it will list it as finished"
        return Finding(Outcome.LEFT, "clean-up", text, remedies.CLEAN_LATER)

    def _delete(self, job: str) -> Finding:
        try:
            synthetic.delete_objects(open_bucket(self.bucket), job)
        except BucketError as error:
            text = f"{job} has finished, and stays listed: {error}"
            return Finding(Outcome.LEFT, "clean-up", text, remedies.DELETE)
        text = f"removed {job} from the bucket. Its points in Monitoring cannot be deleted"
        return Finding(Outcome.PASS, "clean-up", text)

    @property
    def _timeout(self) -> str:
        return format_duration(self.timeout_seconds)


def _unreached(sink: SinkReader) -> Finding:
    if sink.error is None:
        return Finding(Outcome.SKIP, sink.hop, "can be read, but the job did not get this far")
    remedy = remedies.for_reading(sink.error, sink.read_remedy)
    return Finding(Outcome.FAIL, sink.hop, str(sink.error), remedy)
