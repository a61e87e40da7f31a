"""Groups a job's attempts into runs: the attempts that together train one model."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from goodstream.accounting.events.compact import Event
from goodstream.accounting.rows import NEVER_MS
from goodstream.accounting.runs.survival import EVERYTHING, reach, surviving_positions
from goodstream.accounting.states import OVER, State
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.protos.ledger_pb2 import Attempt, LedgerState


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        kept_below: by attempt, the position below which its steps survive. Zero for the rest.
        heard_ms: its last sign of life, or the present while it runs. It holds chips until then.
        end_ms: where its elapsed time ends. Any time since `heard_ms` is an outage.
        next_ms: when the next run began, or NEVER_MS.
        is_certain: False until a step has shown that it did not resume the run before.
    """

    attempts: list[Attempt]
    with_steps: list[Attempt]
    kept_below: dict[int, int]
    state: State
    has_goodput: bool
    heard_ms: int
    end_ms: int
    next_ms: int
    is_certain: bool

    @cached_property
    def start_ms(self) -> int:
        return self.attempts[0].start_ms

    @cached_property
    def has_loads(self) -> bool:
        return any(attempt.has_loads for attempt in self.with_steps)

    @property
    def has_device_clock(self) -> bool:
        return bool(self.with_steps) and self.with_steps[-1].device_clock

    @property
    def steps_done(self) -> int:
        """An attempt that ended without an error finished the steps that it had begun."""
        if not self.with_steps:
            return 0
        attempt = self.with_steps[-1]
        orderly = (Event.SUCCEEDED, Event.STOPPED_SHORT, Event.OUTCOME_UNKNOWN)
        is_complete = attempt.ended and attempt.outcome in orderly and not attempt.cancelled
        return reach(attempt) if is_complete else attempt.device_step


def runs_of(stored: LedgerState, now_ms: int) -> list[Run]:
    """Of the ledger's attempts, oldest first. The last is the present run, up to `now_ms`."""
    attempts, settings = list(stored.attempts), stored.settings
    # Only the recorder and the launcher send heartbeats, and only a trainer has a target.
    shows_steps = bool(settings.target_steps or not settings.heartbeat_micros)
    certain, uncertain = _first_attempts(attempts)
    runs = []
    for first, following in pairwise([*certain, *uncertain, len(attempts)]):
        own = attempts[first:following]
        last, with_steps = own[-1], [each for each in own if each.HasField("first_step")]
        kept_below = surviving_positions(with_steps)
        if following < len(attempts):
            state, next_ms = _final_state(last), attempts[following].start_ms
            heartbeat_ms = 0 if state in OVER else stored.heartbeats_ms.get(last.writer, 0)
            heard_ms = min(_heard_ms(last, heartbeat_ms), next_ms)
            end_ms = heard_ms if state in OVER else min(heard_ms + ABANDON_MS, next_ms)
            if state == State.FINISHED:
                kept_below[last.number] = EVERYTHING
        else:
            # A ledger of an earlier release has no state until its next tick.
            state, next_ms = State(stored.history.state or State.TRAINING), NEVER_MS
            heard_ms = end_ms = max(now_ms, own[0].start_ms)
            if state in (State.DOWN, State.FAILED):
                heard_ms = min(_heard_ms(last, stored.heartbeat_ms), end_ms)
        # Without a step, only a trainer that would have shown one is known to have lost it all.
        has_goodput = bool(with_steps) or (shows_steps and state not in OVER)
        times_ms, is_certain = (heard_ms, end_ms, next_ms), first <= certain[-1]
        runs.append(Run(own, with_steps, kept_below, state, has_goodput, *times_ms, is_certain))
    return runs


def kept_in_all(runs: list[Run]) -> dict[int, int]:
    """Their `kept_below` together."""
    return {number: position for run in runs for number, position in run.kept_below.items()}


def _first_attempts(attempts: list[Attempt]) -> tuple[list[int], list[int]]:
    """The indices at which runs begin: those that a step has confirmed, and then the others.

    A start that may begin a new run is taken to, until its first step shows that it resumed.
    Otherwise a daily job would show yesterday's figures for as long as it takes to start.
    """
    certain = [0]
    candidates: list[int] = []
    # The lowest first step so far, which is what "from scratch" means for this job.
    scratch_step: int | None = None
    for index, attempt in enumerate(attempts):
        if index and attempts[index - 1].may_end_run:
            (certain if scratch_step is None else candidates).append(index)
        if attempt.HasField("first_step"):
            if scratch_step is None or attempt.first_step <= scratch_step:
                scratch_step = attempt.first_step
                if candidates:
                    certain += [*_fresh_starts(attempts, candidates), candidates[-1]]
            candidates.clear()
    return certain, _fresh_starts(attempts, [*candidates, len(attempts)])


def _fresh_starts(attempts: list[Attempt], indices: list[int]) -> list[int]:
    """Those of the indices but the last at which a run began. No step was taken between them."""
    found = []
    for first, following in reversed(list(pairwise(indices))):
        # A start that found nothing left to do did not train from scratch.
        if attempts[following - 1].outcome == Event.SUCCEEDED:
            break
        found.append(first)
    return found[::-1]


def _final_state(last: Attempt) -> State:
    """Of a run that another has followed. DOWN stands for one that was abandoned."""
    if last.cancelled:
        return State.CANCELLED
    is_finished = last.ended and last.outcome in (Event.SUCCEEDED, Event.OUTCOME_UNKNOWN)
    return State.FINISHED if is_finished else State.DOWN


def last_sign_of_life_ms(attempt: Attempt, stored: LedgerState) -> int:
    """Of an attempt that another has followed."""
    return _heard_ms(attempt, stored.heartbeats_ms.get(attempt.writer, 0))


def _heard_ms(attempt: Attempt, heartbeat_ms: int) -> int:
    heard_ms = attempt.heard_ms or attempt.stopped_ms
    return heard_ms if attempt.ended else max(heard_ms, heartbeat_ms)
