"""When to send news. Jobs tick at different moments, so a common fall shows one by one."""

from collections.abc import Mapping, Sequence

from goodstream.accounting.states import State
from goodstream.alerting.chat import News
from goodstream.protos.snapshot_pb2 import JobSnapshot

_LEAST_WAIT_SECONDS = 4
# One default tick, and the spread of the jobs' last heartbeats.
_MOST_WAIT_SECONDS = 100
# A fall of about three minutes ago is due, unless it is one of many. An older one is late anyway.
_DUE_FROM_SECONDS, _DUE_UNTIL_SECONDS = 165, 195
_MANY = 3
_RUNNING = (State.STARTING, State.TRAINING)
# A snapshot that is this far behind another has stopped ticking.
_BEHIND_SECONDS = 300


class Gathering:
    def __init__(self) -> None:
        # By job: when its news was first seen, by the clock and by its snapshot.
        self._seen: dict[str, tuple[float, float]] = {}
        # By job: when it fell, if that was lately, whether or not it has been told.
        self._falls: dict[str, float] = {}

    def is_complete(
        self, news: Mapping[str, News], snapshots: Sequence[JobSnapshot], now: float
    ) -> bool:
        """Call it at every poll, with the news that has not been sent, by job."""
        as_of = {each.job: each.as_of for each in snapshots}
        self._seen = {job: self._seen.get(job, (now, as_of.get(job, 0))) for job in news}
        if not news:
            return False
        clock_times, snapshot_times = zip(*self._seen.values(), strict=True)
        if self._is_due(news, now) or now - min(clock_times) >= _MOST_WAIT_SECONDS:
            return True
        newest = max(snapshot_times)
        awaits_a_tick = any(
            each.state in _RUNNING and 0 < newest - each.as_of < _BEHIND_SECONDS
            for each in snapshots
            if each.job not in news
        )
        return not awaits_a_tick and now - max(clock_times) >= _LEAST_WAIT_SECONDS

    def _is_due(self, news: Mapping[str, News], now: float) -> bool:
        falls = self._falls | {job: each.fell_at for job, each in news.items() if each.fell_at}
        self._falls = {job: at for job, at in falls.items() if now - at <= _DUE_UNTIL_SECONDS}
        return len(self._falls) < _MANY and any(
            job in news and now - at >= _DUE_FROM_SECONDS for job, at in self._falls.items()
        )
