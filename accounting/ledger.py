"""One training job's ledger: events in, snapshots out, with time passed in as data."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from functools import partial
from itertools import repeat
from math import inf
from operator import itemgetter

from google.protobuf.message import DecodeError

from goodstream.accounting.cache.codec import (
    decode_events,
    decode_state,
    encode_events,
    encode_state,
)
from goodstream.accounting.cache.history import History
from goodstream.accounting.cache.migrate import migrate
from goodstream.accounting.cache.rank_periods import take_in_summaries
from goodstream.accounting.cache.recent import HORIZON_MS, Update, take_in
from goodstream.accounting.cache.settling import MAX_WRITERS, settle
from goodstream.accounting.cache.speed import rank_picture, update_speed
from goodstream.accounting.cache.timeline import Timeline
from goodstream.accounting.events.compact import (
    HEARTBEAT,
    JOB_START,
    KIND,
    CompactEvent,
    Event,
    compact,
    to_ms,
)
from goodstream.accounting.failures.reports import Reports, note_heartbeats
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.rows import NEVER_MS, SECOND_MS, Row
from goodstream.accounting.runs.divergence import note_loss_change
from goodstream.accounting.runs.owners import note_owner
from goodstream.accounting.runs.run import Run
from goodstream.accounting.runs.scheduling import note_allocation, ownerships_of
from goodstream.accounting.states import OVER
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.accounting.windows.curves import Sample, samples_of
from goodstream.accounting.windows.names import with_bounded_names
from goodstream.accounting.windows.snapshot import build_snapshot, starts_of
from goodstream.common.formatting import format_time
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import LedgerState, LossChange, RankColumn
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.protos.versions import LEDGER_VERSION, require_version

_MAX_LATE_TIMES = 16


class Ledger:
    """The account of one job. docs/architecture.md explains what it keeps."""

    def __init__(self, key: str, options: AccountOptions, stored: bytes | None = None) -> None:
        self._job, self._options = key, options
        try:
            state = LedgerState(version=LEDGER_VERSION) if stored is None else decode_state(stored)
        except (DecodeError, ValueError) as error:
            raise ValueError(f"the ledger is damaged: {error}") from error
        require_version("the ledger", state.version, LEDGER_VERSION)
        try:
            migrate(state)
            self._inbox = decode_events(state.inbox)
            self._timeline = Timeline(state.timeline)
            self.history = History(state, self._timeline, options.excluded)
        except (DecodeError, ValueError) as error:
            raise ValueError(f"the ledger is damaged: {error}") from error
        if not state.segments:
            state.segments.add(start_ms=-1, depends_until_ms=-1)
        self._state = state
        self._active_until_ms = 0
        # The ranks' summaries that have come since the last tick.
        self._summaries: list[Event] = []

    @property
    def custom_names(self) -> list[str]:
        return list(self._state.custom_names)

    @property
    def as_of(self) -> float:
        """The time of its last tick."""
        return self._state.as_of_ms / SECOND_MS

    @property
    def is_over(self) -> bool:
        """Whether the job had finished or been cancelled by then."""
        return self._state.history.state in OVER

    @property
    def late_events(self) -> tuple[int, list[int]]:
        """How many wait for the job to be recomputed, and the times of a few of them."""
        return self._state.late_events, list(self._state.late_times_ms)

    def set_late_events(self, count: int, times_ms: Sequence[int], ignored: int = 0) -> None:
        """`ignored` are those that will never be counted."""
        self._state.late_events, self._state.late_times_ms[:] = count, times_ms
        self._state.ignored_events += ignored

    def add(self, batch: EventBatch) -> None:
        state = self._state
        events: list[CompactEvent] = []
        for event in batch.events:
            if event.kind == Event.SETTINGS:
                self._adopt_settings(event)
                # It promises heartbeats, so a process killed before its first is missed too.
                if event.settings.heartbeat_micros:
                    events.append((to_ms(event.time_micros), HEARTBEAT, 0, "", 0))
                continue
            if event.kind == Event.RANK_TIMES:
                self._summaries.append(event)
                continue
            if event.kind in (Event.LOSS_DIVERGED, Event.LOSS_RECOVERED):
                time_ms, has_diverged = to_ms(event.time_micros), event.kind == Event.LOSS_DIVERGED
                note_loss_change(state, LossChange(time_ms=time_ms, has_diverged=has_diverged))
                continue
            if event.kind == Event.ALLOCATION:
                if note_allocation(state, event.allocation):
                    state.history.changed_since_ms = 0
                if not event.allocation.HasField("failure"):
                    continue
                failure = event.allocation.failure
                event = Event(kind=Event.FAILURE, time_micros=event.time_micros, failure=failure)
            writer = event.start_id or batch.start_id
            if event.kind == Event.FAILURE:
                time_ms = to_ms(event.time_micros)
                state.failures.add(time_ms=time_ms, writer=writer, failure=event.failure)
            events += compact(event, writer)
        self.add_compact(events)
        if batch.sent_micros and batch.published_micros:
            sent_ms = to_ms(batch.sent_micros)
            # A repeat keeps its send time and is published later, so the first delivery wins.
            state.skew_measured_ms, state.skew_ms = max(
                (state.skew_measured_ms, state.skew_ms),
                (sent_ms, sent_ms - to_ms(batch.published_micros)),
            )

    def add_compact(self, events: list[CompactEvent]) -> None:
        """As `add`, for events that have been cut down already."""
        settled_ms = self._state.segments[0].depends_until_ms
        inbox, late_ms = self._inbox, []
        for event in events:
            time_ms, kind, _, name, writer = event
            if time_ms > settled_ms or kind == HEARTBEAT:
                inbox.append(event)
                if name and kind == JOB_START:
                    self._note_writer(
                        LedgerState.Writer(start_id=writer, started_ms=time_ms, description=name)
                    )
            else:
                late_ms.append(time_ms)
        self._note_late(late_ms)

    def add_series(
        self, kind: int, times_ms: Sequence[int], values: Sequence[int], writer: int
    ) -> None:
        """As `add_compact`, and several times faster, for sorted events that have no name."""
        events = zip(times_ms, repeat(kind), values, repeat(""), repeat(writer))
        if times_ms and times_ms[0] > self._state.segments[0].depends_until_ms:
            self._inbox += events
        else:
            self.add_compact(list(events))

    def classify_until(self, as_of: float, last_ms: int = 0) -> Update:
        """The first half of a tick, which gives the time up to then its rows. See `take_in`."""
        state = self._state
        # Time only moves forwards: an earlier tick repeats the newest.
        state.as_of_ms = max(state.as_of_ms, round(as_of * SECOND_MS))
        update = take_in(state, self._take_visible_events(), last_ms)
        state.history.state = update.classification.state.value
        self._timeline.replace_from(update.from_ms, update.classification.rows)
        return update

    def tick(self, as_of: float, last_ms: int | None = None) -> JobSnapshot | None:
        """A replay gives `last_ms`, as for `take_in`, at the ticks that need no snapshot."""
        state, update = self._state, self.classify_until(as_of, last_ms or 0)
        summaries, self._summaries = self._summaries, []
        self._note_late(take_in_summaries(state.ranks, summaries, state.as_of_ms))
        heard_ms = max(update.newest_event_ms, state.heartbeat_ms)
        self._active_until_ms = 0
        horizon_ms, present = update.newest_event_ms - HORIZON_MS, update.classification
        runs = self.history.runs()
        reports = Reports(state, runs)
        kept = LedgerState(failures=reports.worth_keeping(horizon_ms))
        state.ClearField("failures")
        state.MergeFrom(kept)
        if not runs:
            return None
        if present.state not in OVER:
            self._active_until_ms = heard_ms + ABANDON_MS
        self._timeline.replace_from(update.from_ms, self._with_bounded_names(update, runs))
        self.history.note_tick(update.from_ms, runs)
        speed = update_speed(state, self._timeline, runs)
        history_ms = self._options.history_seconds * SECOND_MS
        runs = settle(state, self._timeline, self.history, runs, reports, horizon_ms, history_ms)
        if last_ms is not None:
            return None

        can_divide_at = partial(self.history.can_divide_at, runs)
        sizes = self._options.windows_seconds
        starts = starts_of(state, runs[-1], present.saved_ms, sizes, can_divide_at)
        periods = self.history.periods(runs, reports, starts.all_ms)
        snapshot = build_snapshot(state, periods, starts, present.saved_ms, present.recent_paces_ms)
        snapshot.MergeFrom(speed)
        snapshot.job, snapshot.last_event_at = self._job, heard_ms / SECOND_MS
        if state.allocations:
            owner, settings = ownerships_of(state)[-1].owner, snapshot.settings
            settings.chips, settings.accelerator_type = owner.chips, owner.accelerator_type
            settings.labels.update(owner.labels)
        snapshot.earlier_runs.extend(self.history.earlier_runs(runs, periods))
        return snapshot

    def figures(self, since: float, until: float) -> Figures:
        """Of all runs in a period, as they are known at the last tick. `until` may be infinite.

        Raises ValueError if the period reaches back beyond the detailed history.
        """
        if not (runs := self.history.runs()):
            return Figures()
        times_ms = [round(min(seconds * SECOND_MS, NEVER_MS)) for seconds in (since, until)]
        if not all(self.history.can_divide_at(runs, ms) for ms in times_ms):
            begins = format_time(self.history.detailed_since_ms(runs) / SECOND_MS)
            raise ValueError(f"the ledger's detailed history begins only at {begins}")
        return self.history.periods(runs, Reports(self._state, runs), times_ms).figures(*times_ms)

    def curves(
        self, windows_seconds: Collection[int], count: int, since: float = 0, until: float = inf
    ) -> list[Sample]:
        """At most `count` equal stretches that cover the detailed history in a period."""
        if not (runs := self.history.runs()):
            return []
        from_ms = max(self.history.detailed_since_ms(runs), round(since * SECOND_MS))
        length_ms = max(round(min(runs[-1].end_ms, until * SECOND_MS)) - from_ms, 0)
        window_starts = {
            end_ms: {
                size: end_ms - size * SECOND_MS
                for size in windows_seconds
                if self.history.can_divide_at(runs, end_ms - size * SECOND_MS)
            }
            for end_ms in (from_ms + length_ms * n // count for n in range(count + 1))
        }
        times_ms = [ms for end, each in window_starts.items() for ms in (end, *each.values())]
        periods = self.history.periods(runs, Reports(self._state, runs), times_ms)
        return list(samples_of(periods, window_starts))

    def rank_picture(self) -> list[RankColumn]:
        """How late each rank was over time, oldest first."""
        return rank_picture(self._state)

    def is_idle(self, as_of: float) -> bool:
        has_events = self._inbox or self._summaries or self._state.ranks.inbox
        return not has_events and as_of * SECOND_MS >= self._active_until_ms

    def dump(self) -> bytes:
        self._state.inbox = encode_events(sorted(set(self._inbox)))
        if self._summaries:
            self._state.ranks.inbox.extend(self._summaries)
            self._summaries = []
        self._timeline.save()
        return encode_state(self._state)

    def _adopt_settings(self, event: Event) -> None:
        state, time_ms = self._state, to_ms(event.time_micros)
        if note_owner(state, time_ms, event.settings):
            state.history.changed_since_ms = 0
        offered, held = (
            settings.SerializeToString(deterministic=True)
            for settings in (event.settings, state.settings)
        )
        if (time_ms, offered) > (state.settings_ms, held):
            state.settings_ms = time_ms
            state.settings.CopyFrom(event.settings)
            if self._options.overrides_windows:
                state.settings.ClearField("windows_seconds")
                state.settings.ClearField("skip_windows")

    def _note_late(self, times_ms: list[int]) -> None:
        if times_ms:
            state = self._state
            state.late_events += len(times_ms)
            state.late_ms = max(state.late_ms, *times_ms)
            state.late_times_ms[:] = [*state.late_times_ms, times_ms[-1]][-_MAX_LATE_TIMES:]

    def _note_writer(self, writer: LedgerState.Writer) -> None:
        writers = self._state.writers
        if writer not in writers:
            writers.append(writer)
            writers.sort(key=lambda each: (each.started_ms, each.start_id))
            del writers[:-MAX_WRITERS]

    def _with_bounded_names(self, update: Update, runs: list[Run]) -> list[Row]:
        """Each run has names of its own. The state holds those of one."""
        state, rows = self._state, []
        starts_ms = [run.start_ms for run in runs]
        parts: list[list[Row]] = [[] for _ in runs]
        for row in update.classification.rows:
            parts[bisect_right(starts_ms, row.start_ms) - 1].append(row)
        for start_ms, part in zip(starts_ms, parts, strict=True):
            if state.names_since_ms != start_ms and (part or start_ms == starts_ms[-1]):
                state.names_since_ms = start_ms
                del state.custom_names[:], state.function_names[:]
                if start_ms < update.from_ms:
                    stored = self._timeline.rows([start_ms], {})
                    own = [row for row in stored if start_ms <= row.start_ms < update.from_ms]
                    with_bounded_names(own, state)
            rows += with_bounded_names(part, state)
        return rows

    def _take_visible_events(self) -> list[CompactEvent]:
        state = self._state
        self._inbox.sort()
        count = bisect_left(self._inbox, (state.as_of_ms + 1,))
        visible, self._inbox = self._inbox[:count], self._inbox[count:]
        if HEARTBEAT not in map(itemgetter(KIND), visible):
            return visible
        heartbeats = {writer: ms for ms, kind, _, _, writer in visible if kind == HEARTBEAT}
        state.heartbeat_ms = max(state.heartbeat_ms, *heartbeats.values())
        note_heartbeats(state, heartbeats)
        for writer in filter(None, heartbeats):
            state.heartbeats_ms[writer] = max(state.heartbeats_ms[writer], heartbeats[writer])
        return [event for event in visible if event[KIND] != HEARTBEAT]
