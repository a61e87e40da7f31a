"""The stages of the accounting, in order. Each is a pure function.

There are two halves. The first gives each attempt's time its causes, and says only which steps ran
when. The second decides which of those survive, so a rollback changes the past without rewriting
it. A ledger stores what the first half gives, and runs the second at each tick.

    events -> split_attempts -> attempts_to_causes -> runs_of -> causes_to_periods -> build_snapshot
"""

from collections.abc import Callable, Collection, Iterator
from itertools import zip_longest

from goodstream.accounting.attempts.endings import Sequel, ending_of
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.classify import Classified, classify, context_after
from goodstream.accounting.causes.device_clock import has_device_clock, measured_timing
from goodstream.accounting.causes.spans import spans_of
from goodstream.accounting.failures.disruptions import cost_rows, failures_of
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.guesses.timing import guessed_timing
from goodstream.accounting.rows import Row
from goodstream.accounting.runs.run import Run, kept_in_all
from goodstream.accounting.runs.survival import judged
from goodstream.accounting.windows.figures import median_step_ms
from goodstream.accounting.windows.periods import Periods
from goodstream.accounting.windows.tally import Rules, bands_of
from goodstream.protos.ledger_pb2 import Context


def attempts_to_causes(
    logs: list[AttemptLog], context: Context, present: Callable[[int], Sequel]
) -> Iterator[Classified]:
    """
    Args:
        logs: from `split_attempts`.
        context: what came before them. It is empty if they begin with the job's first event.
        present: what is known of the newest attempt's process, given when that attempt began.
    """
    for log, following in zip_longest(logs, logs[1:]):
        sequel = (
            Sequel(following.start_ms, is_restart=True)
            if following
            else present(log.attempt.start_ms)
        )
        ending = ending_of(log, context, sequel)
        spans = spans_of(log, context, ending)
        find_timing = measured_timing if has_device_clock(log, context) else guessed_timing
        timing = find_timing(log, context, ending, spans)
        classified = classify(log, context, ending, timing)
        yield classified
        context = context_after(classified)


def causes_to_periods(
    runs: list[Run],
    rows: list[Row],
    closed: list[Row],
    reports: Reports,
    rules: Rules,
    times_ms: Collection[int],
) -> Periods:
    """What `build_snapshot` and the charts ask for figures.

    Args:
        runs: from `runs_of`, which groups the attempts that the first half gave.
        rows: those of the same attempts.
        closed: the tallies of any runs before those.
        times_ms: where the periods begin and end.
    """
    ideal_ms = rules.settings.ideal_step_micros / 1000 or median_step_ms(rows, runs[-1].start_ms)
    rows = judged(rows, kept_in_all(runs))
    failures = failures_of(runs, rows, reports, rules.settings, rules.ownerships)
    bands = list(bands_of(runs, rows + cost_rows(failures), times_ms, rules))
    return Periods(bands, closed, times_ms, failures[-1], ideal_ms)
