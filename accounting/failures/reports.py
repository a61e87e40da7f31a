"""Which of the failures that a job's processes reported is why an attempt stopped.

Reports lie beside the events and change no time, since any rank may send one.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from goodstream.accounting.failures.hangs import Hang, hang_of
from goodstream.accounting.rows import MINUTE_MS, SECOND_MS
from goodstream.accounting.runs.run import Run
from goodstream.accounting.thresholds import SILENCE_TIMEOUT_MS, STEPS_AFTER_NOTICE_MS
from goodstream.common.reasons import NOTICES, Reason, vagueness
from goodstream.protos.ledger_pb2 import Attempt, FailureReport, LedgerState

# So many of a run's newest attempts keep their reason.
MAX_EXPLAINED = 500
_MAX_UNUSED = 200
# Steps may go on this long after another rank's error.
_STEPS_AFTER_ERROR_MS = MINUTE_MS
# A rank may report that its peer has gone before the peer has said why. Clocks differ, too.
_OVERTAKING_MS = 10 * SECOND_MS
# The errors of a job that the scheduler is stopping come within this time of its record.
_STOPPING_MS = 2 * MINUTE_MS
# All that a scheduler can say of a job that ended by itself.
_EXITS = (Reason.UNKNOWN, Reason.KILLED)
# How a job that hangs comes to its end. Any other error shows that it was still at work.
_ENDS_A_HANG = {*NOTICES, Reason.KILLED, Reason.COLLECTIVE_TIMEOUT, Reason.UNKNOWN}


class Reports:
    """A ledger's reports, as of its tick."""

    def __init__(self, state: LedgerState, runs: list[Run]) -> None:
        # By attempt: the first failure, and where the ranks were last found silent.
        self._firsts: dict[int, FailureReport] = {}
        self._hangs: dict[int, Hang] = {}
        self._as_of_ms = state.as_of_ms
        by_content = {each.SerializeToString(deterministic=True): each for each in state.failures}
        self._all = [by_content[key] for key in sorted(by_content)]
        self._all.sort(key=lambda each: (each.time_ms, each.alive_ms))
        visible = [each for each in self._all if each.time_ms <= state.as_of_ms]
        found = _by_attempt(visible, state.attempts)
        for run in runs if found else ():
            for attempt in run.attempts[-MAX_EXPLAINED:]:
                self._choose(attempt, found[attempt.number])

    def worth_keeping(self, horizon_ms: int) -> list[FailureReport]:
        """Those that explain an attempt, and some from after the horizon that may yet."""
        chosen = list(self._firsts.values())
        for hang in self._hangs.values():
            # Until the horizon, a report that comes late may change which of them tells.
            is_open = any(each.time_ms >= horizon_ms for each in hang.candidates)
            chosen += hang.candidates if is_open else hang.essentials
        now_ms = self._as_of_ms
        if ahead := [
            r for r in self._all if r.time_ms > now_ms and r.failure.reason == Reason.HANG
        ]:
            chosen += hang_of(ahead).candidates
        chosen_ids = set(map(id, chosen))
        others = [r for r in self._all if r.time_ms >= horizon_ms and id(r) not in chosen_ids]
        # Of those yet to be seen, the earliest may be the cause.
        others.sort(key=lambda each: (each.time_ms <= now_ms, abs(each.time_ms - now_ms)))
        return sorted(chosen + others[:_MAX_UNUSED], key=lambda each: each.time_ms)

    def cause_of(self, attempt: Attempt, is_stalled: bool = False) -> FailureReport | None:
        """The earliest, and the rest are its consequences."""
        first, hang = self._firsts.get(attempt.number), self._hangs.get(attempt.number)
        if hang is None or (first is not None and not _may_end_a_hang(first)):
            return first
        if first is None and is_stalled:
            return hang.report
        lived_ms = hang.alive_ms if first is None else first.time_ms
        # Inside a span, only a very long silence is a stall.
        stalled_ms = min(attempt.stalled_ms, hang.report.time_ms + SILENCE_TIMEOUT_MS)
        return hang.report if lived_ms > stalled_ms else first

    def is_to_blame(self, attempt: Attempt, cause: FailureReport) -> bool:
        """Whether the failure began with the rank and the host that the report gives."""
        return cause.failure.reason != Reason.HANG or self._hangs[attempt.number].is_to_blame

    def _choose(self, attempt: Attempt, reports: list[FailureReport]) -> None:
        failures: list[FailureReport] = []
        hangs: list[FailureReport] = []
        for report in reports:
            reason, stepped_ms = report.failure.reason, attempt.last_step_ms - report.time_ms
            if reason == Reason.HANG:
                if stepped_ms <= 0 and not failures:
                    hangs.append(report)
            elif stepped_ms <= (
                STEPS_AFTER_NOTICE_MS if reason in NOTICES else _STEPS_AFTER_ERROR_MS
            ):
                failures.append(report)
        if hangs:
            self._hangs[attempt.number] = hang_of(hangs)
        if failures:
            self._firsts[attempt.number] = _first(failures)


def note_heartbeats(state: LedgerState, newest_ms_by_writer: dict[int, int]) -> None:
    """They show how long a hang lasted, if the process is then killed without a word."""
    for report in state.failures:
        if report.failure.reason == Reason.HANG:
            report.alive_ms = max(report.alive_ms, newest_ms_by_writer.get(report.writer, 0))


def _by_attempt(
    reports: list[FailureReport], attempts: Sequence[Attempt]
) -> dict[int, list[FailureReport]]:
    """By number: that of the attempt which was running, unless the process it replaced wrote it."""
    found = defaultdict(list)
    for report in reports:
        if not attempts or report.time_ms < attempts[0].start_ms:
            continue
        index = max(bisect_left(attempts, report.time_ms, key=attrgetter("start_ms")) - 1, 0)
        writer = attempts[index].writer
        if (
            index
            and report.writer not in (0, writer)
            and report.writer == attempts[index - 1].writer
        ):
            index -= 1
        found[attempts[index].number].append(report)
    return found


def _first(failures: list[FailureReport]) -> FailureReport:
    """The scheduler's, unless it knows less, or the job had failed well before it was stopped."""
    own = [each for each in failures if not each.failure.is_from_scheduler]
    told = [each for each in failures if each.failure.is_from_scheduler]
    if not told:
        return _earliest(own)
    scheduler = min(
        (each for each in told if each.time_ms <= told[0].time_ms + _OVERTAKING_MS),
        key=lambda each: (vagueness(each.failure.reason), not each.failure.host),
    )
    if not own:
        return scheduler
    first, reason = _earliest(own), scheduler.failure.reason
    if first.failure.reason in (*NOTICES, Reason.KILLED) or _is_vague(first):
        # A notice may have come long before, and the trainer then saved and exited by itself.
        return first if reason in _EXITS and first.failure.reason != Reason.UNKNOWN else scheduler
    is_earlier = first.time_ms < scheduler.time_ms - _STOPPING_MS
    return first if is_earlier or reason in (*_EXITS, first.failure.reason) else scheduler


def _earliest(failures: list[FailureReport]) -> FailureReport:
    """Unless it only says that something else went wrong, and another says what, or where."""
    earliest = failures[0]
    if not _is_vague(earliest):
        return earliest
    soon = [each for each in failures if each.time_ms <= earliest.time_ms + _OVERTAKING_MS]
    telling = (each for each in soon if not (_is_vague(each) or each.failure.reason in NOTICES))
    named = (each for each in soon if _is_vague(each) and each.failure.HasField("rank"))
    return next(telling, next(named, earliest))


def _may_end_a_hang(report: FailureReport) -> bool:
    return report.failure.reason in _ENDS_A_HANG or report.failure.is_consequence


def _is_vague(report: FailureReport) -> bool:
    return report.failure.is_consequence or report.failure.reason == Reason.UNKNOWN
