"""One training job's ledger: events in, snapshots out, with time passed in as data."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import repeat
from operator import itemgetter

from google.protobuf.message import DecodeError

from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.cache.codec import decode_facts, decode_state, encode_facts, encode_state
from goodstream.accounting.cache.migrate import migrate
from goodstream.accounting.cache.open_time import HORIZON_MS, OpenTime, Update
from goodstream.accounting.events.compact import (
    HEARTBEAT,
    JOB_START,
    KIND,
    Event,
    Fact,
    facts_of,
    to_ms,
)
from goodstream.accounting.events.names import start_names_afresh, with_bounded_names
from goodstream.accounting.failures.disruptions import MAX_RECORDS
from goodstream.accounting.failures.reports import Reports, note_heartbeats
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.rows import DAY_MS, SECOND_MS
from goodstream.accounting.runs.history import OPEN_MS, History
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.runs.owners import forget_owners, tenures_of
from goodstream.accounting.runs.run import present_life
from goodstream.accounting.states import OVER
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.accounting.windows.curves import Sample, sample_curves
from goodstream.accounting.windows.snapshot import build_snapshot
from goodstream.accounting.windows.timeline import Timeline
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.versions import LEDGER_VERSION, require_version

# So many processes can be named in a warning.
_MAX_WRITERS = 64
_MAX_LATE_TIMES = 16
# Of the attempts that have left the longest window, only so many can still be rolled back.
_MAX_OLD_ATTEMPTS = 500
# A process is dead once it has missed two heartbeats, and been silent for at least this long.
_MISSED_HEARTBEATS = 2
_MIN_SILENCE_MS = 15 * SECOND_MS
_DEFAULT_HEARTBEAT_MS = 30 * SECOND_MS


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
            self._inbox = decode_facts(state.inbox)
            self._timeline = Timeline(state.timeline)
        except (DecodeError, ValueError) as error:
            raise ValueError(f"the ledger is damaged: {error}") from error
        self._state = state
        self._open_time = OpenTime(state)
        self._active_until_ms = 0
        self.history = History(state, self._timeline, options.excluded)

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
        facts: list[Fact] = []
        for event in batch.events:
            if event.kind == Event.SETTINGS:
                self._adopt_settings(event)
                # It promises heartbeats, so a process killed before its first is missed too.
                if event.settings.heartbeat_micros:
                    facts.append((to_ms(event.time_micros), HEARTBEAT, 0, "", 0))
                continue
            writer = event.start_id or batch.start_id
            if event.kind == Event.FAILURE:
                time_ms = to_ms(event.time_micros)
                state.failures.add(time_ms=time_ms, writer=writer, failure=event.failure)
            facts += facts_of(event, writer)
        self.add_facts(facts)
        if batch.sent_micros and batch.published_micros:
            sent_ms = to_ms(batch.sent_micros)
            # A repeat keeps its send time and is published later, so the first delivery wins.
            state.skew_measured_ms, state.skew_ms = max(
                (state.skew_measured_ms, state.skew_ms),
                (sent_ms, sent_ms - to_ms(batch.published_micros)),
            )

    def add_facts(self, facts: list[Fact]) -> None:
        """As `add`, for facts that have been taken from their events."""
        settled_ms = self._open_time.first_page.depends_until_ms
        inbox, state, late_ms = self._inbox, self._state, []
        for fact in facts:
            time_ms, kind, _, name, writer = fact
            if time_ms > settled_ms or kind == HEARTBEAT:
                inbox.append(fact)
                if name and kind == JOB_START:
                    self._note_writer(
                        LedgerState.Writer(start_id=writer, started_ms=time_ms, description=name)
                    )
            else:
                late_ms.append(time_ms)
        if late_ms:
            state.late_events += len(late_ms)
            state.late_ms = max(state.late_ms, *late_ms)
            state.late_times_ms[:] = [*state.late_times_ms, late_ms[-1]][-_MAX_LATE_TIMES:]

    def add_series(
        self, kind: int, times_ms: Sequence[int], values: Sequence[int], writer: int
    ) -> None:
        """As `add_facts`, and several times faster, for sorted facts that have no name."""
        facts = zip(times_ms, repeat(kind), values, repeat(""), repeat(writer))
        if times_ms and times_ms[0] > self._open_time.first_page.depends_until_ms:
            self._inbox += facts
        else:
            self.add_facts(list(facts))

    def tick(self, as_of: float) -> JobSnapshot | None:
        state = self._state
        # Time only moves forwards: an earlier tick repeats the newest.
        state.as_of_ms = max(state.as_of_ms, round(as_of * SECOND_MS))
        update = self._open_time.update(self._take_visible_facts(), self._present)
        heard_ms = max(update.newest_fact_ms, state.heartbeat_ms)
        self._active_until_ms = 0
        horizon_ms = update.newest_fact_ms - HORIZON_MS
        reports = Reports(state, horizon_ms)
        if not state.attempts:
            return None
        if update.classification.state not in OVER:
            self._active_until_ms = heard_ms + ABANDON_MS
        lineage = Lineage(state.attempts)
        self._store(update, lineage)
        self.history.note_tick(update.from_ms, lineage, update.classification.state)
        lineage = self._settle(lineage, reports, horizon_ms)
        present = update.classification
        life = present_life(state, lineage, self._timeline, present.state, self.history.rules())
        snapshot = build_snapshot(state, life, present, reports, self._options)
        snapshot.job, snapshot.last_event_at = self._job, heard_ms / SECOND_MS
        snapshot.earlier_runs.extend(self.history.earlier_runs(lineage))
        return snapshot

    def curves(
        self, windows_seconds: Collection[int], count: int, since: float = 0
    ) -> list[Sample]:
        """The figures over time, up to the last tick."""
        if not self._state.attempts:
            return []
        excluded = self.history.rules().excluded
        lineage = Lineage(self._state.attempts)
        return sample_curves(
            self._timeline, lineage, windows_seconds, excluded, count, round(since * SECOND_MS)
        )

    def is_idle(self, as_of: float) -> bool:
        return not self._inbox and as_of * SECOND_MS >= self._active_until_ms

    def dump(self) -> bytes:
        self._state.inbox = encode_facts(sorted(set(self._inbox)))
        self._timeline.save()
        return encode_state(self._state)

    def _adopt_settings(self, event: Event) -> None:
        state, time_ms = self._state, to_ms(event.time_micros)
        self.history.note_settings(time_ms, event.settings)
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

    def _note_writer(self, writer: LedgerState.Writer) -> None:
        writers = self._state.writers
        if writer not in writers:
            writers.append(writer)
            writers.sort(key=lambda each: (each.started_ms, each.start_id))
            del writers[:-_MAX_WRITERS]

    def _store(self, update: Update, lineage: Lineage) -> None:
        state, timeline, life_ms = self._state, self._timeline, lineage.start_ms
        if state.names_since_ms != life_ms:
            stored = (row for row in timeline.rows([life_ms], {}) if row.start_ms < update.from_ms)
            start_names_afresh(state, life_ms, stored)
        timeline.replace_from(update.from_ms, with_bounded_names(update.classification.rows, state))
        if lineage.is_life_certain:
            if state.late_ms < life_ms:
                state.ignored_events = 0
            if state.shed_ms < life_ms:
                state.shed_events = 0

    def _take_visible_facts(self) -> list[Fact]:
        state = self._state
        self._inbox.sort()
        count = bisect_left(self._inbox, (state.as_of_ms + 1,))
        visible, self._inbox = self._inbox[:count], self._inbox[count:]
        if HEARTBEAT not in map(itemgetter(KIND), visible):
            return visible
        heartbeats = {writer: ms for ms, kind, _, _, writer in visible if kind == HEARTBEAT}
        state.heartbeat_ms = max(state.heartbeat_ms, *heartbeats.values())
        note_heartbeats(state, heartbeats)
        self._keep_heartbeats(heartbeats)
        return [fact for fact in visible if fact[KIND] != HEARTBEAT]

    def _keep_heartbeats(self, newest_ms_by_writer: dict[int, int]) -> None:
        for writer, time_ms in newest_ms_by_writer.items():
            if writer:
                kept_ms = self._state.heartbeats_ms
                kept_ms[writer] = max(kept_ms[writer], time_ms)

    def _present(self, attempt_start_ms: int, newest_fact_ms: int) -> Ending:
        state = self._state
        if not state.heartbeat_ms or state.heartbeat_ms < attempt_start_ms:
            is_inferred = bool(state.settings.log_format)
            return Ending(state.as_of_ms, False, heard_ms=newest_fact_ms, is_inferred=is_inferred)
        period_ms = to_ms(state.settings.heartbeat_micros) or _DEFAULT_HEARTBEAT_MS
        heard_ms = max(state.heartbeat_ms, newest_fact_ms)
        alive = state.as_of_ms - heard_ms <= max(_MISSED_HEARTBEATS * period_ms, _MIN_SILENCE_MS)
        return Ending(state.as_of_ms, is_restart=False, alive=alive, heard_ms=heard_ms)

    def _forget_heartbeats(self) -> None:
        kept_ms = self._state.heartbeats_ms
        if len(kept_ms) > _MAX_WRITERS:
            last_of_lives = {each.owner for each in self._state.attempts if each.may_end_life}
            for writer in sorted(kept_ms, key=kept_ms.__getitem__)[:-_MAX_WRITERS]:
                if writer not in last_of_lives:
                    del kept_ms[writer]

    def _settle(self, lineage: Lineage, reports: Reports, horizon_ms: int) -> Lineage:
        """Coarsens and forgets what no event can change any more."""
        attempts, page = self._state.attempts, self._open_time.first_page
        earlier_lives = len(attempts) - len(lineage.attempts)
        if earlier_lives and lineage.is_life_certain and lineage.start_ms <= page.start_ms:
            self.history.close_earlier_lives(lineage, reports)
            self._timeline.drop_before(lineage.start_ms)
            del attempts[:earlier_lives]
        history_ms = self._options.history_seconds * SECOND_MS
        changes_ms = [tenure.start_ms for tenure in tenures_of(self._state)[1:]]
        archive_ms = self._timeline.settle(
            min(horizon_ms, page.start_ms), history_ms, lineage.kept_below, changes_ms
        )
        # The first attempt dates the life, and the first with steps says what "from scratch" is.
        old = {
            attempt.number
            for attempt in lineage.with_steps[1:-_MAX_OLD_ATTEMPTS]
            if attempt.stopped_ms < archive_ms - DAY_MS
        }
        # Attempts that are forgotten can no longer judge their hours.
        old_until_ms = max((a.stopped_ms + DAY_MS for a in attempts if a.number in old), default=0)
        self.history.close_days(max(old_until_ms, page.start_ms - OPEN_MS), lineage, reports)
        forget_owners(self._state, horizon_ms)
        self._forget_heartbeats()
        if old:
            fixed = {lineage.with_steps[0].number, *old}
            self._timeline.fix_fate(fixed, lineage.kept_below, changes_ms)
        forgotten = old | {
            attempt.number
            for attempt in lineage.attempts[1 : -MAX_RECORDS - 1]
            if not attempt.HasField("first_step")
            and not attempt.may_end_life
            and attempt.number < page.carry.attempt
        }
        if not forgotten:
            return lineage
        for index in reversed(range(len(attempts))):
            if attempts[index].number in forgotten:
                del attempts[index]
        return Lineage(attempts)
