"""When to send a message. Jobs tick at different moments, so a common outage shows one by one."""

from collections.abc import Mapping, Sequence

from goodstream.accounting.states import State
from goodstream.alerting.chat import Notification
from goodstream.protos.snapshot_pb2 import JobSnapshot

_LEAST_WAIT_SECONDS = 4
# One default tick, and the spread of the jobs' last heartbeats.
_MOST_WAIT_SECONDS = 100
# A stop of about three minutes ago is due, unless it is one of many. An older one is late anyway.
_DUE_FROM_SECONDS, _DUE_UNTIL_SECONDS = 165, 195
_MANY = 3
_RUNNING = (State.STARTING, State.TRAINING)
# A snapshot that is this far behind another has stopped ticking.
_BEHIND_SECONDS = 300


class Grouping:
    def __init__(self) -> None:
        # By job: when its notification first came up, by the clock and by its snapshot.
        self._seen: dict[str, tuple[float, float]] = {}
        # By job: when it stopped, if that was lately, whether or not it has been told.
        self._stops: dict[str, float] = {}

    def is_complete(
        self, unsent: Mapping[str, Notification], snapshots: Sequence[JobSnapshot], now: float
    ) -> bool:
        """Call it at every poll, with what has not been sent, by job."""
        as_of = {each.job: each.as_of for each in snapshots}
        self._seen = {job: self._seen.get(job, (now, as_of.get(job, 0))) for job in unsent}
        if not unsent:
            return False
        clock_times, snapshot_times = zip(*self._seen.values(), strict=True)
        if self._is_due(unsent, now) or now - min(clock_times) >= _MOST_WAIT_SECONDS:
            return True
        newest = max(snapshot_times)
        awaits_a_tick = any(
            each.state in _RUNNING and 0 < newest - each.as_of < _BEHIND_SECONDS
            for each in snapshots
            if each.job not in unsent
        )
        return not awaits_a_tick and now - max(clock_times) >= _LEAST_WAIT_SECONDS

    def _is_due(self, unsent: Mapping[str, Notification], now: float) -> bool:
        self._stops |= {job: each.stopped_at for job, each in unsent.items() if each.stopped_at}
        self._stops = {job: at for job, at in self._stops.items() if now - at <= _DUE_UNTIL_SECONDS}
        return len(self._stops) < _MANY and any(
            job in unsent and now - at >= _DUE_FROM_SECONDS for job, at in self._stops.items()
        )
