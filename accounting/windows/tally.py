"""Adds judged rows up between given times, and charges the time to the chips that a run had."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from goodstream.accounting import categories
from goodstream.accounting.categories import (
    DISRUPTIONS,
    EXCLUDED_PREFIX,
    LAST_STEP,
    PAUSE,
    PRODUCTIVE,
    WASTED,
    WORK,
    is_measure,
)
from goodstream.accounting.causes.stretches import Stretch
from goodstream.accounting.rows import NEVER_MS, PER_STEP, Row, divide
from goodstream.accounting.runs.owners import Ownership, owner_at
from goodstream.accounting.runs.run import Run
from goodstream.accounting.states import State
from goodstream.common.causes import Cause
from goodstream.common.peaks import peak_flops
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Owner

# Amounts by category. Those of two stretches add up to that of both, whatever their runs.
Tally = Counter[str]
# No real job's amounts come near it, and a thousand of them still fit in 64 bits.
_MOST = 2**53


class Rules(NamedTuple):
    """What a job's settings say of how its time counts."""

    # Causes and custom events that are left out of elapsed time.
    excluded: Collection[str]
    ownerships: list[Ownership]
    settings: EventBatch.JobSettings
    diverged: list[Stretch]

    @property
    def changes_ms(self) -> list[int]:
        """When time begins to count differently, oldest first."""
        edges_ms = (ms for stretch in self.diverged for ms in stretch if ms != NEVER_MS)
        return sorted({*edges_ms, *(each.start_ms for each in self.ownerships[1:])})


class Band(NamedTuple):
    """A stretch that lies in one run, on one ownership."""

    start_ms: int
    end_ms: int
    run: Run
    tally: Tally


def edges_of(runs: list[Run], rules: Rules) -> set[int]:
    """The times that no band may cross."""
    edges_ms = {ms for ms in rules.changes_ms if runs[0].start_ms < ms < runs[-1].next_ms}
    for run in runs:
        edges_ms |= {run.start_ms, run.heard_ms, run.end_ms, run.next_ms}
        if _ended_without_outcome(run):
            edges_ms.add(run.attempts[-1].start_ms)
    return edges_ms


def bands_of(
    runs: list[Run], rows: Iterable[Row], times_ms: Iterable[int], rules: Rules
) -> Iterator[Band]:
    """The runs' time, oldest first, and cut at each of those times too."""
    starts_ms = [run.start_ms for run in runs]
    within = (ms for ms in times_ms if starts_ms[0] < ms < runs[-1].next_ms)
    edges_ms = sorted(edges_of(runs, rules).union(within))
    parts = divide(rows, edges_ms, set(starts_ms))
    for (start_ms, end_ms), part in zip(pairwise(edges_ms), parts[1:], strict=False):
        run = runs[bisect_right(starts_ms, start_ms) - 1]
        tally = _with_ending(tally_of(part), run, start_ms, end_ms)
        _apply_rules(tally, run, start_ms, rules)
        yield Band(start_ms, end_ms, run, +tally)


def tally_of(rows: Iterable[Row]) -> Tally:
    amounts: dict[str, int] = defaultdict(int)
    steps: dict[str, int] = defaultdict(int)
    timed_steps = 0
    for _, _, amount, category, _, low, high in rows:
        amounts[category] += amount
        if high > low:
            steps[category] += high - low
            # Steps that a span encloses say nothing of the step time.
            if amount and category != LAST_STEP:
                timed_steps += high - low
    amounts[categories.KEPT_STEPS] += steps[WORK] + steps[LAST_STEP]
    amounts[categories.LOST_STEPS] += steps[WASTED]
    amounts[categories.TIMED_STEPS] += timed_steps
    amounts[categories.TIMED_MS] += amounts[WORK] + amounts[WASTED]
    for category in WORK, LAST_STEP, categories.UNDER_WAY:
        amounts[PRODUCTIVE] += amounts.pop(category, 0)
    return Counter(amounts)


def badput_of(tally: Tally) -> dict[str, int]:
    """By category, less what is excluded."""
    return {
        category: amount - tally[EXCLUDED_PREFIX + category]
        for category, amount in tally.items()
        if category not in (PRODUCTIVE, PAUSE) and not is_measure(category)
    }


def elapsed_ms(tally: Tally) -> int:
    return tally[PRODUCTIVE] + sum(badput_of(tally).values())


def with_prefix(tally: Tally, prefix: str) -> dict[str, int]:
    """By what follows the prefix."""
    return {key.removeprefix(prefix): tally[key] for key in tally if key.startswith(prefix)}


def excluded_ms(tally: Tally) -> int:
    return sum(with_prefix(tally, EXCLUDED_PREFIX).values())


def beside_other_runs(tally: Tally) -> Tally:
    """Of one run. If it has no goodput, its time is excluded, so that it lowers no other's."""
    if not tally[categories.NO_GOODPUT]:
        return tally
    excluded = {EXCLUDED_PREFIX + category: ms for category, ms in badput_of(tally).items()}
    return tally + Counter(excluded) - Counter({categories.NO_GOODPUT: NEVER_MS})


def _ended_without_outcome(run: Run) -> bool:
    """Its last attempt was taken for interrupted, until a fresh start showed that it was done."""
    return run.state == State.FINISHED and run.attempts[-1].interrupted


def _with_ending(tally: Tally, run: Run, start_ms: int, end_ms: int) -> Tally:
    """Rows treat every start as a restart. Where it began a new run, what led up to it changes."""
    if _ended_without_outcome(run) and start_ms >= run.attempts[-1].start_ms:
        tally[Cause.OTHER.value] += tally.pop(Cause.RECOVERY, 0)
        del tally[DISRUPTIONS]
    if run.next_ms == NEVER_MS or start_ms < run.heard_ms:
        return tally
    if start_ms >= run.end_ms or not run.has_goodput:
        return Counter({PAUSE: end_ms - start_ms})
    of_the_stop = {key: tally[key] for key in tally if key.startswith(categories.FAILURE_PREFIX)}
    of_the_stop[DISRUPTIONS] = tally[DISRUPTIONS]
    return Counter({Cause.RECOVERY.value: end_ms - start_ms, **of_the_stop})


def _apply_rules(tally: Tally, run: Run, start_ms: int, rules: Rules) -> None:
    """Adds the measures that say what is excluded, what is not known, and what is charged."""
    kept_steps = tally[categories.KEPT_STEPS]
    if any(since_ms <= start_ms < until_ms for since_ms, until_ms in rules.diverged):
        tally[Cause.DIVERGED.value] = tally.pop(PRODUCTIVE, 0) + tally.pop(WASTED, 0)
        kept_steps = 0
    for category, ms in badput_of(tally).items() if rules.excluded else ():
        names = categories.cause_of(category), category.removeprefix(categories.CUSTOM_PREFIX)
        if any(name in rules.excluded for name in names):
            tally[EXCLUDED_PREFIX + category] = ms
    elapsed, productive = elapsed_ms(tally), tally[PRODUCTIVE]
    if not run.has_goodput:
        tally[categories.NO_GOODPUT] = elapsed
    if not run.has_loads:
        tally[categories.WITHOUT_LOADS] = productive
    if not (run.has_device_clock or rules.settings.measures_waits):
        tally[categories.UNMEASURED_LOADING] = tally[categories.ASYNC_LOADING]

    owner = owner_at(rules.ownerships, start_ms)
    _add_throughput(tally, owner, kept_steps, elapsed)
    if start_ms >= run.heard_ms:
        # An outage that is still open may yet turn out to be the trainer's silence.
        charged = {} if run.next_ms == NEVER_MS else {"uncharged": elapsed}
    elif owner.is_released:
        charged = {"uncharged": elapsed} if run.has_goodput else {}
    elif run.has_goodput:
        charged = {"total": elapsed, "productive": productive, "lost": elapsed - productive}
    else:
        charged = {"total": elapsed}
    chips = owner.chips
    prefix = categories.CHIPS_PREFIX if chips else categories.NO_CHIPS_PREFIX
    tally.update({prefix + field: (chips or 1) * ms for field, ms in charged.items()})


def _add_throughput(tally: Tally, owner: Owner, kept_steps: int, elapsed: int) -> None:
    if owner.tokens_per_step:
        tally[categories.TOKENS] = min(kept_steps * owner.tokens_per_step, _MOST)
        tally[categories.WITH_TOKENS] = elapsed
    else:
        tally[categories.STEPS_WITHOUT_TOKENS] = kept_steps
    if owner.flops_per_step and owner.chips:
        peak = owner.peak_flops_per_chip or peak_flops(owner.accelerator_type)
        if peak >= 1:
            flops = owner.flops_per_step * tally[categories.TIMED_STEPS] / PER_STEP
            tally[categories.AT_PEAK_MICROS] = round(min(1e6 * flops / peak / owner.chips, _MOST))
            tally[categories.WITH_FLOPS] = tally[categories.TIMED_MS]
