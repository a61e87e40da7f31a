"""How runs begin and end, and whose events count. Times are in seconds."""

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from support.ledgers import (
    OPTIONS,
    Event,
    batch,
    event,
    heartbeats,
    on_time,
    replayed,
    seconds_by_cause,
    settings,
    span,
    steps,
    streamed,
    warnings,
    written_by,
)
from support.simulated.simulator import RECOVERY

HOUR, DAY = 3_600, 86_400


def attempt(start, first, count=100, **end):
    """One-second steps from the start on, and an end if any of its fields is given."""
    ending = [event(start + count, "JOB_END", **end)] if end else []
    return [event(start, "JOB_START"), *steps(start, first, count), *ending]


class TestRuns:
    def test_a_nightly_job_that_resumes_loses_nothing_by_day(self):
        nights = [attempt(n * DAY, 100 * n, outcome=Event.SUCCEEDED) for n in range(30)]
        events = [each for night in nights for each in night]
        for snapshot in replayed(events, 30 * DAY), streamed(on_time(events), 30 * DAY, DAY / 3):
            run = snapshot.cumulative
            assert (run.goodput_percent, run.elapsed_seconds, run.disruptions) == (100, 3000, 0)
            assert run.paused_seconds == 29 * (DAY - 100)

    @pytest.mark.parametrize(("target", "state"), [(100, "finished"), (101, "down")])
    def test_an_end_short_of_the_target_is_no_success(self, target, state):
        events = attempt(0, 0, outcome=Event.SUCCEEDED, target_steps=target)
        assert replayed(events, 500).state == state

    @pytest.mark.parametrize(("reached", "state"), [(100, "finished"), (50, "down")])
    def test_a_start_that_takes_no_step_is_judged_by_the_steps_before(self, reached, state):
        end = {"outcome": Event.SUCCEEDED, "target_steps": 100}
        events = attempt(0, 0, reached, **end) + attempt(200, 0, 0, **end)
        events[-1].time_micros += 10**6
        assert replayed(events, 500).state == state

    def test_a_killed_job_is_given_up_after_a_day(self):
        assert seconds_by_cause(attempt(0, 0), 9 * DAY) == {"productive": 99, RECOVERY: DAY}

    @pytest.mark.parametrize(
        ("end", "gap", "first_step", "elapsed"),
        [
            ({}, DAY + 10, 0, 50),
            ({}, DAY - 10, 0, DAY + 140),
            ({}, 3 * DAY, 80, 3 * DAY + 150),
            ({"outcome": Event.FAILED}, DAY + 10, 0, 50),
            ({"outcome": Event.FAILED}, 2 * HOUR, 0, 2 * HOUR + 150),
            ({"outcome": Event.OUTCOME_UNKNOWN}, HOUR + 10, 0, 50),
            ({"outcome": Event.OUTCOME_UNKNOWN}, HOUR - 10, 0, HOUR + 140),
            ({"outcome": Event.OUTCOME_UNKNOWN}, 2 * HOUR, 80, 2 * HOUR + 150),
        ],
    )
    def test_a_start_from_scratch_long_after_is_a_new_run(self, end, gap, first_step, elapsed):
        events, as_of = attempt(0, 0, **end) + attempt(100 + gap, first_step), 150 + gap
        for snapshot in replayed(events, as_of), streamed(on_time(events), as_of, 5 * HOUR):
            assert snapshot.cumulative.elapsed_seconds == elapsed
            assert snapshot.disruptions == (elapsed > 50)

    def test_a_new_run_inherits_no_warnings_and_no_names(self):
        names = [e for n in range(40) for e in span("CUSTOM", n + 0.1, n + 0.2, name=f"old{n}")]
        old = [*attempt(0, 0, 9000, outcome=Event.SUCCEEDED), *names, event(5, "DROPPED", count=1)]
        new = [*attempt(DAY, 0), *span("CUSTOM", DAY + 50.2, DAY + 50.7, name="eval")]
        ledger = Ledger("job", OPTIONS)
        ledger.add(batch(old, sent_micros=10**6, published_micros=600 * 10**6))
        ledger.tick(9_001)
        ledger.add(batch(old[:3]))
        assert warnings(ledger.tick(9_002)) == ["dropped_events", "late_events", "clock_skew"]
        ledger.set_late_events(0, [], ignored=3)
        ledger.add(batch(new))
        for snapshot in ledger.tick(DAY + 99), replayed(old + new, DAY + 99):
            assert (snapshot.cumulative.custom_badput_seconds, warnings(snapshot)) == (
                {"eval": 0.5},
                [],
            )

    def test_a_window_longer_than_the_history_kept_is_left_out_until_it_fits(self):
        events = [event(0, "JOB_START"), *steps(DAY, 0, 24 * 25 + 1, seconds=HOUR)]
        ledger = Ledger("job", OPTIONS)
        ledger.add(batch(events))
        ledger.tick(20 * DAY)
        ledger = Ledger("job", AccountOptions((HOUR, 10 * DAY)), ledger.dump())
        soon = ledger.tick(20 * DAY + 60)
        assert (list(soon.windows), warnings(soon)) == ([HOUR], ["window_too_long"])
        later = ledger.tick(26 * DAY)
        assert (later.windows[10 * DAY].productive_seconds, warnings(later)) == (10 * DAY, [])

    def test_a_mistyped_exclusion_is_a_warning(self):
        def kinds(*excluded):
            events = [*attempt(0, 0), *span("CUSTOM", 5.1, 5.2, name="sdc")]
            return warnings(replayed([*events, settings(0, excluded=excluded)], 99))

        assert kinds("sdc", "eval", "TPU_INITIALIZATION") == []
        assert kinds("TPU_INITIALISATION") == ["unknown_exclusion"]

    def test_progress_and_the_finish_at_the_last_hours_goodput(self):
        """2,000 steps of a second are left, and half of the last hour was work."""
        events = [*attempt(0, 0, 7201), *span("CUSTOM", 7200, 9000), *steps(9000, 7201, 1)]
        snapshot = replayed([*events, settings(0, target_steps=9201)], 9000)
        assert (snapshot.steps_done, snapshot.estimated_finish_at) == (7201, 9000 + 4000)
        dead = replayed([*events, settings(0, target_steps=9201)], 19_000)
        assert not dead.HasField("estimated_finish_at")

    @pytest.mark.parametrize(
        ("sending", "at_least"),
        [
            ({}, False),
            ({"heartbeat_micros": 30 * 10**6}, True),
            ({"heartbeat_micros": 30 * 10**6, "sends_at_once": True}, False),
        ],
    )
    def test_what_a_kill_lost_is_a_lower_bound_if_events_waited(self, sending, at_least):
        events = [*attempt(0, 0), settings(0, **sending), *attempt(900, 50, outcome=Event.FAILED)]
        records = replayed([*events, *attempt(2000, 100)], 2050).recent_disruptions
        assert [record.lost_at_least for record in records] == [at_least, False]


@pytest.mark.parametrize("identified", [False, True])
class TestSeveralProcesses:
    @pytest.mark.parametrize(("setup", "apart"), [(0, 0.03), (40, 0.03), (40, 0.45)])
    def test_ranks_that_all_log_are_one_attempt(self, identified, setup, apart):
        events = []
        for rank in range(8):
            start = rank * apart
            own = [event(start, "JOB_START"), *steps(start + setup, 0, 200)]
            own.append(event(start + setup + 200, "JOB_END", outcome=Event.SUCCEEDED))
            events += written_by(rank + 1, own) if identified else own
        snapshot = replayed(events, 999)
        assert (snapshot.state, snapshot.disruptions) == ("finished", 0)
        assert snapshot.cumulative.productive_seconds == 200

    def test_ranks_that_start_far_apart_and_then_keep_in_step(self, identified):
        events = []
        for rank in range(4):
            own = [event(15 * rank, "JOB_START"), *steps(90 + rank / 20, 0, 100)]
            events += written_by(rank + 1, own) if identified else own
        assert replayed(events, 190).disruptions == 0

    @pytest.mark.parametrize("stray_steps", [0, 8])
    def test_a_replacement_may_start_before_the_old_end(self, identified, stray_steps):
        old = [*attempt(0, 0, 101 + stray_steps), event(110, "JOB_END", outcome=Event.PREEMPTED)]
        new = [event(100.5, "JOB_START"), *span("TPU_INIT", 101, 140), *steps(140, 90, 50)]
        events = written_by(1, old) + written_by(2, new) if identified else old + new
        for as_of, state in [(120, "starting"), (189, "training")]:
            snapshot = replayed([*events, *heartbeats(0, 180)], as_of)
            assert snapshot.state == state
            assert [record.kind for record in snapshot.recent_disruptions] == ["preemption"]
        assert warnings(snapshot) == []


class TestKnownProcesses:
    def test_two_unrelated_jobs_under_one_name_are_named(self):
        events = written_by(1, attempt(0, 0, 600)) + written_by(2, attempt(200.5, 5000, 600))
        snapshot = replayed(events, 599)
        assert (snapshot.disruptions, snapshot.cumulative.goodput_percent) == (0, 100)
        (warning,) = snapshot.warnings
        assert warning.kind == "several_writers"
        assert "host-1 (process 7) and host-2 (process 7)" in warning.message

    def test_a_crash_loop_is_no_set_of_ranks_however_quick(self):
        events = [e for n in range(5) for e in written_by(n + 1, attempt(n, 0, 1))]
        assert replayed(events, 5).disruptions == 4
