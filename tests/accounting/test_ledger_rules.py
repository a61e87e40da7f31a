"""The accounting rules, on logs small enough to work out by hand. Times are in seconds."""

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from support.ledgers import (
    OPTIONS,
    Event,
    batch,
    checkpoint,
    event,
    heartbeats,
    replayed,
    seconds_by_cause,
    settings,
    span,
    steps,
    warnings,
)
from support.simulated.simulator import RECOVERY, RESTORE, SAVE, WASTED

DAY = 86_400
START = event(0, "JOB_START")
CUSTOM = "CUSTOM_BADPUT_EVENTS"


class TestSurvivingSteps:
    def test_a_restart_wastes_the_steps_after_the_resumed_one(self):
        events = [START, *steps(0, 0, 101), event(160, "JOB_START"), *steps(170, 60, 31)]
        assert seconds_by_cause(events, 200) == {
            "productive": 60 + 30,
            WASTED: 40,
            RECOVERY: 60,
            "OTHER": 10,
        }
        snapshot = replayed(events, 200)
        [record] = snapshot.recent_disruptions
        assert (record.at, record.kind, record.steps_lost) == (100, "restart", 40)
        assert (record.seconds_lost, record.seconds_down) == (40, 60)
        assert record.seconds_to_first_step == 10
        assert snapshot.highest_surviving_step == 90
        assert (snapshot.cumulative.steps_completed, snapshot.cumulative.steps_lost) == (90, 40)

    def test_the_last_step_counts_if_the_next_attempt_builds_on_it(self):
        events = [START, *steps(0, 0, 101), event(160, "JOB_START"), *steps(160, 101, 11)]
        assert seconds_by_cause(events, 170) == {"productive": 111, RECOVERY: 59}
        assert replayed(events, 170).recent_disruptions[0].seconds_down == 59

    def test_a_restart_past_the_last_step_logged_is_a_warning(self):
        snapshot = replayed(
            [START, *steps(0, 0, 100), event(999, "JOB_START"), *steps(999, 901, 9)], 1007
        )
        assert "about 800 steps past" in snapshot.warnings[0].message

    def test_steps_from_two_hosts_with_different_clocks_are_a_warning(self):
        snapshot = replayed([START, *steps(0, 0, 50), *steps(1.5, 0, 50)], 51)
        assert "several_writers" in warnings(snapshot)

    def test_steps_that_go_backwards_are_a_rollback(self):
        snapshot = replayed([START, *steps(0, 0, 51), *steps(55, 30, 11)], 65)
        assert snapshot.cumulative.badput_seconds == {WASTED: 20, RECOVERY: 5}
        assert [record.kind for record in snapshot.recent_disruptions] == ["rollback"]

    def test_a_repeated_step_number_is_no_rollback(self):
        snapshot = replayed([START, *steps(0, 0, 51), *steps(0.5, 0, 50)], 50)
        assert (snapshot.disruptions, snapshot.cumulative.goodput_percent) == (0, 100)

    def test_a_forward_jump_makes_wasted_work_productive_again(self):
        events = [START, *steps(0, 0, 101), event(100.5, "JOB_START"), *steps(101, 20, 31)]
        assert seconds_by_cause(events, 131)[WASTED] == 80
        events += [event(131.5, "JOB_START"), *steps(132, 90, 11)]
        assert seconds_by_cause(events, 142)[WASTED] == 10 + 30

    def test_a_deep_rollback_is_charged_for_the_work_of_earlier_attempts(self):
        events = [START, *steps(0, 0, 101), event(110, "JOB_START"), *steps(110, 90, 61)]
        events += [event(180, "JOB_START"), *steps(180, 50, 11)]
        records = replayed(events, 190).recent_disruptions
        assert [(r.steps_lost, r.seconds_lost) for r in records] == [(10, 10), (40 + 60, 100)]

    def test_unsaved_work_runs_from_the_last_save(self):
        events = [START, *steps(0, 0, 50), checkpoint("SAVE", 50, 5), *steps(55, 50, 21)]
        assert replayed(events, 75).unsaved_seconds == 20


class TestSpans:
    def test_precedence(self):
        events = [
            START,
            *span("DATA_LOADING", 0, 70),
            *span("TRAINING_PREP", 0, 60),
            *span("TPU_INIT", 0, 50),
            *span("CUSTOM", 0, 40, name="warm"),
            checkpoint("SAVE", 0, 30),
            checkpoint("RESTORE", 0, 20, emergency=True),
        ]
        assert seconds_by_cause(events, 75) == {
            "productive": 0,
            RESTORE: 20,
            SAVE: 10,
            CUSTOM: 10,
            "TPU_INITIALIZATION": 10,
            "TRAINING_PREP": 10,
            "DATA_LOADING_SYNC": 10,
            "OTHER": 5,
        }

    def test_copies_from_hosts_with_skewed_clocks_count_once_and_a_repeat_again(self):
        saves = [checkpoint("SAVE", start, 10) for start in (30, 30.5, 31, 50)]
        figures = replayed([START, *steps(0, 0, 30), *saves, *steps(60, 39, 9)], 68).cumulative
        assert (figures.badput_seconds[SAVE], figures.checkpoint_saves) == (21, 2)

    @pytest.mark.parametrize(
        ("ending", "expected"),
        [
            ([], {"OTHER": 10, "TPU_INITIALIZATION": 90}),
            ([event(40, "JOB_END")], {"OTHER": 10, "TPU_INITIALIZATION": 30}),
            ([event(70, "JOB_START")], {"OTHER": 40, RECOVERY: 60}),
        ],
    )
    def test_an_unclosed_span(self, ending, expected):
        events = [START, event(10, "TPU_INIT_START"), *ending]
        assert replayed(events, 100).cumulative.badput_seconds == expected

    def test_a_span_whose_end_was_lost_stops_at_the_next_step(self):
        snapshot = replayed([START, event(0, "TPU_INIT_START"), *steps(20, 0, 81)], 100)
        assert snapshot.cumulative.badput_seconds == {"TPU_INITIALIZATION": 20}
        assert warnings(snapshot) == ["lost_events"]

    def test_a_custom_event_may_enclose_steps_for_an_hour(self):
        events = [START, *steps(0, 0, 500, seconds=10), event(105, "CUSTOM_START", name="profile")]
        assert seconds_by_cause(events, 300)[CUSTOM] == 195
        assert replayed(events, 3000).ideal_step_seconds == 10
        assert seconds_by_cause(events, 4990)[CUSTOM] == 5

    def test_spans_back_to_back(self):
        events = [START, *span("ELASTIC_REINIT", 5, 25), *span("ELASTIC_REINIT", 25, 45)]
        events += [*span("CUSTOM", 45, 50), *span("CUSTOM", 50, 55)]
        badput = replayed(events, 60).cumulative.badput_seconds
        assert badput == {"ELASTIC_REINITIALIZATION": 40, CUSTOM: 10, "OTHER": 10}

    def test_spans_of_under_a_millisecond_are_closed(self):
        events = [START, *span("TPU_INIT", 0, 0), *span("CUSTOM", 5, 5), *steps(0, 0, 11)]
        snapshot = replayed(events, 10)
        assert (snapshot.cumulative.goodput_percent, warnings(snapshot)) == (100, [])

    def test_later_loads_are_reported_beside_the_breakdown(self):
        loads = [e for n in range(50) for e in span("DATA_LOADING", n + 0.5, n + 0.7)]
        figures = replayed([START, *steps(0, 0, 51), *loads], 50).cumulative
        assert (figures.goodput_percent, figures.data_loading_async_seconds) == (100, 10)

    def test_custom_events_are_broken_down_by_name_up_to_a_limit(self):
        spans = [e for n in range(40) for e in span("CUSTOM", 2 * n, 2 * n + 1, name=f"e{n}")]
        figures = replayed([START, *spans], 80).cumulative
        assert figures.badput_seconds[CUSTOM] == 40
        assert figures.custom_badput_seconds == {"(other)": 8} | {f"e{n}": 1 for n in range(32)}


class TestSlowIntervals:
    def test_compilation_is_the_excess_of_the_first_steps(self):
        events = [START, *steps(0, 0, 1), *steps(101, 1, 1), *steps(112, 2, 40)]
        assert seconds_by_cause(events, 151) == {"productive": 41, "PROGRAM_STARTUP": 110}

    def test_compilation_in_attempts_of_a_step_or_two(self):
        events = [START, *steps(0, 0, 1), *steps(100, 1, 2, seconds=2)]
        finished = seconds_by_cause([*events, event(110, "JOB_END")], 110)
        assert finished == {"productive": 6, "PROGRAM_STARTUP": 98, "OTHER": 6}
        events += [event(102.5, "JOB_START"), *steps(102.5, 2, 2, seconds=50)]
        assert seconds_by_cause(events, 152.5)["PROGRAM_STARTUP"] == 98 + 48

    def test_a_compile_under_way_is_no_outage_for_half_an_hour(self):
        events = [START, *steps(0, 0, 1)]
        assert seconds_by_cause(events, 1700) == {"productive": 0, "PROGRAM_STARTUP": 1700}
        assert replayed(events, 1700).state == "starting"
        assert seconds_by_cause(events, 1900) == {"productive": 0, RECOVERY: 1900}

    def test_a_stall_is_waiting_for_data_where_a_load_covers_it(self):
        events = [START, *steps(0, 0, 30), *steps(230, 30, 10)]
        assert seconds_by_cause(events, 239) == {"productive": 39, "STALL": 200}
        snapshot = replayed([*events, *span("DATA_LOADING", 29.5, 180)], 239)
        assert snapshot.cumulative.badput_seconds == {"DATA_LOADING_SYNC": 150, "STALL": 50}
        assert snapshot.cumulative.data_loading_async_seconds == 0.5

    def test_a_lasting_slowdown_is_no_stall_but_deviates(self):
        snapshot = replayed([START, *steps(0, 0, 100), *steps(100, 100, 31, seconds=100)], 3100)
        assert snapshot.cumulative.goodput_percent == 100
        assert (snapshot.ideal_step_seconds, snapshot.step_time_deviation_seconds) == (1, 99)

    def test_a_gap_in_step_numbers_is_work_with_a_warning(self):
        snapshot = replayed([START, *steps(0, 0, 30), *steps(630, 630, 11)], 640)
        assert snapshot.cumulative.goodput_percent == 100
        assert "about 600" in snapshot.warnings[0].message


class TestStartsAndEnds:
    TRAINED = (START, *steps(0, 0, 100))

    def test_events_after_as_of_are_invisible(self):
        later = [event(500, "JOB_START"), *steps(500, 0, 10), event(130, "HEARTBEAT")]
        assert replayed([*self.TRAINED, *later], 120) == replayed(self.TRAINED, 120)

    def test_nothing_is_reported_before_the_job_starts(self):
        assert replayed([event(50, "JOB_START")], 10) is None

    def test_a_log_without_its_start_counts_from_its_first_event(self):
        snapshot = replayed(steps(500, 40, 101), 600)
        assert (snapshot.cumulative.productive_seconds, snapshot.disruptions) == (100, 0)
        assert warnings(snapshot) == ["missing_start"]

    def test_events_before_the_first_start_are_outside_the_run(self):
        snapshot = replayed([checkpoint("RESTORE", 5, 3), event(10, "JOB_START")], 30)
        assert (snapshot.cumulative.elapsed_seconds, snapshot.disruptions) == (20, 0)

    def test_a_finished_job_stops_ageing(self):
        snapshot = replayed([*self.TRAINED, event(110, "JOB_END")], 10_000)
        assert snapshot.state == "finished"
        assert snapshot.cumulative.badput_seconds == {"OTHER": 10}
        assert snapshot.windows[3600].elapsed_seconds == 0
        assert not snapshot.windows[3600].HasField("goodput_percent")

    @pytest.mark.parametrize(
        ("ending", "state"),
        [
            ([event(99, "JOB_END", outcome=Event.FAILED)], "failed"),
            ([event(99, "JOB_END", outcome=Event.FAILED), event(99, "JOB_END")], "failed"),
            ([event(99, "JOB_END", outcome=Event.PREEMPTED)], "down"),
            ([event(90, "PREEMPTION"), event(99, "JOB_END")], "down"),
        ],
    )
    def test_after_a_failure_the_run_goes_on_until_it_is_abandoned(self, ending, state):
        events = [*self.TRAINED, *ending]
        assert replayed(events, 110).state == state
        assert seconds_by_cause(events, 110) == {"productive": 99, RECOVERY: 11}
        assert seconds_by_cause(events, 9 * DAY) == {"productive": 99, RECOVERY: DAY}

    def test_after_a_success_training_from_scratch_is_a_new_run(self):
        events = [*self.TRAINED, event(100, "JOB_END", outcome=Event.SUCCEEDED)]
        events += [event(DAY, "JOB_START"), *steps(DAY + 10, 0, 41)]
        assert seconds_by_cause(events, DAY + 5) == {"productive": 0, "OTHER": 5}
        assert seconds_by_cause(events, DAY + 50) == {"productive": 40, "OTHER": 10}
        assert replayed(events, DAY + 50).disruptions == 0

    def test_after_a_success_a_start_that_resumes_continues_the_run(self):
        events = [*self.TRAINED, event(100, "JOB_END", outcome=Event.SUCCEEDED)]
        events += [event(300, "JOB_START"), *steps(300, 100, 41)]
        assert seconds_by_cause(events, 340) == {"productive": 140}
        snapshot = replayed(events, 340)
        assert (snapshot.cumulative.elapsed_seconds, snapshot.cumulative.paused_seconds) == (
            140,
            200,
        )
        assert (snapshot.disruptions, list(snapshot.recent_disruptions)) == (0, [])

    def test_a_rerun_with_nothing_to_do_keeps_the_run(self):
        events = [*self.TRAINED, event(100, "JOB_END", outcome=Event.SUCCEEDED)]
        events += [event(130, "JOB_START"), event(140, "JOB_END", outcome=Event.SUCCEEDED)]
        assert seconds_by_cause(events, 200) == {"productive": 100, "OTHER": 10}

    def test_a_process_killed_before_its_first_heartbeat_is_down(self):
        events = [START, settings(1, heartbeat_micros=30 * 10**6), *steps(0, 0, 1)]
        assert replayed(events, 200).state == "down"

    def test_an_end_and_a_start_in_one_millisecond(self):
        events = [
            *self.TRAINED,
            event(100, "JOB_END"),
            event(100, "JOB_START"),
            *steps(101, 100, 9),
        ]
        snapshot = replayed(events, 110)
        assert (snapshot.state, snapshot.disruptions) == ("training", 1)

    @pytest.mark.parametrize(
        ("beats", "as_of", "state", "badput"),
        [
            ([], 150, "training", {}),
            ([], 400, "down", {RECOVERY: 301}),
            (heartbeats(0, 390), 400, "stalled", {"STALL": 301}),
            ([event(99.5, "HEARTBEAT")], 161, "down", {RECOVERY: 62}),
            (heartbeats(0, 270), 400, "down", {RECOVERY: 301}),
        ],
    )
    def test_heartbeats_tell_stalled_from_down(self, beats, as_of, state, badput):
        snapshot = replayed([*self.TRAINED, *beats], as_of)
        assert (snapshot.state, snapshot.cumulative.badput_seconds) == (state, badput)
        assert snapshot.seconds_since_last_step == as_of - 99

    def test_a_long_upload_interval_is_no_stall(self):
        events = [*self.TRAINED, settings(1, heartbeat_micros=300 * 10**6), event(100, "HEARTBEAT")]
        assert [replayed(events, as_of).state for as_of in (390, 701)] == ["training", "down"]

    def test_a_process_killed_while_compiling_is_down_once_its_heartbeats_stop(self):
        assert replayed([START, *steps(0, 0, 1), *heartbeats(0, 60)], 200).state == "down"

    def test_ticks_stop_for_a_finished_or_abandoned_job(self):
        ledger = Ledger("job", OPTIONS)
        ledger.add(batch(self.TRAINED))
        for as_of, idle in [(DAY, False), (DAY + 100, True)]:
            ledger.tick(as_of)
            assert ledger.is_idle(as_of) is idle
        ledger.add(batch([event(2 * DAY, "JOB_START"), event(2 * DAY + 9, "JOB_END")]))
        for as_of, idle in [(2 * DAY - 1, False), (2 * DAY + 5, False), (2 * DAY + 10, True)]:
            ledger.tick(as_of)
            assert ledger.is_idle(as_of) is idle


class TestElastic:
    def test_waits_reinitialization_and_slice_efficiency(self):
        def slices(seconds, active, available):
            counts = {"active": active, "available": available, "total": 4}
            return event(seconds, "SLICE_COUNTS", slices=counts)

        events = [START, slices(0, 4, 4), *steps(0, 0, 101)]
        events += [*span("ELASTIC_WAIT", 100, 120, name="elastic_slice_down"), slices(100, 2, 3)]
        events += [*span("ELASTIC_REINIT", 120, 130), *steps(130, 100, 31)]
        events += [*span("ELASTIC_WAIT", 160, 165, name="Elastic_Scale_Up"), *steps(165, 130, 21)]
        events += [*span("ELASTIC_REINIT", 185, 190), *steps(190, 150, 11)]
        snapshot = replayed(events, 200)
        assert snapshot.cumulative.badput_seconds == {
            "ELASTIC_SLICE_DOWN": 20,
            "ELASTIC_SCALE_UP": 5,
            "ELASTIC_REINITIALIZATION": 15,
        }
        assert [record.kind for record in snapshot.recent_disruptions] == [
            "elastic_slice_down",
            "elastic_scale_up",
            "elastic_slice_down",
        ]
        assert snapshot.cumulative.stepping_slice_efficiency == 0.75
        assert snapshot.cumulative.available_slice_efficiency == 0.875


class TestSettings:
    EVENTS = (START, *span("CUSTOM", 0, 20, name="eval"), *steps(30, 0, 71))

    def test_a_job_chooses_its_windows_up_to_the_longest(self):
        asked = settings(1, windows_seconds=[7, 90, 6 * DAY])
        snapshot = replayed([*self.EVENTS, settings(0, windows_seconds=[1]), asked], 100)
        assert {size: w.productive_seconds for size, w in snapshot.windows.items()} == {
            7: 7,
            90: 70,
        }
        assert warnings(snapshot) == ["window_too_long"]

    def test_a_job_may_have_no_windows(self):
        assert not replayed([*self.EVENTS, settings(0, skip_windows=True)], 100).windows

    @pytest.mark.parametrize("name", ["eval", CUSTOM])
    def test_excluded_time_leaves_elapsed_time(self, name):
        by_job = replayed([*self.EVENTS, settings(0, excluded=[name])], 100).cumulative
        assert (by_job.elapsed_seconds, by_job.excluded_seconds) == (80, 20)
        assert (by_job.goodput_percent, by_job.badput_seconds) == (87.5, {"OTHER": 10})
        assert replayed(self.EVENTS, 100, AccountOptions(excluded=(name,))).cumulative == by_job

    def test_a_configured_ideal_step_time(self):
        snapshot = replayed([*self.EVENTS, settings(0, ideal_step_micros=750_000)], 100)
        assert (snapshot.ideal_step_seconds, snapshot.step_time_deviation_seconds) == (0.75, 0.25)
        assert snapshot.windows[3600].step_time_deviation_seconds == 0.25


class TestDoubtfulData:
    def test_dropped_events_are_reported_once(self):
        dropped = event(5, "DROPPED", count=120)
        [warning] = replayed([START, dropped, dropped], 10).warnings
        assert (warning.kind, "120" in warning.message) == ("dropped_events", True)

    def test_clock_skew_is_reported_but_a_late_repeat_is_not(self):
        ledger = Ledger("job", OPTIONS)
        ledger.add(batch([START], sent_micros=1_000_000, published_micros=2_000_000))
        ledger.add(batch([START], sent_micros=1_000_000, published_micros=900_000_000))
        assert not ledger.tick(5).warnings
        ledger.add(batch([], sent_micros=700_000_000, published_micros=100_000_000))
        assert "10m ahead" in ledger.tick(6).warnings[0].message

    def test_an_event_in_settled_time_is_ignored_and_counted(self):
        ledger = Ledger("job", OPTIONS)
        ledger.add(batch([START, *steps(0, 0, 1100, seconds=10)]))
        before = ledger.tick(10_990)
        ledger.add(batch([event(95, "JOB_START")]))
        after = ledger.tick(10_990)
        assert (after.cumulative, warnings(after)) == (before.cumulative, ["late_events"])

    @pytest.mark.slow
    def test_a_flood_of_events_without_steps_is_bounded(self):
        ledger = Ledger("job", OPTIONS)
        loads = [e for n in range(105_000) for e in span("DATA_LOADING", n, n + 0.5)]
        ledger.add(batch([START, *loads]))
        assert warnings(ledger.tick(105_000)) == ["dropped_events"]

    @pytest.mark.parametrize("stored", [b"", b"\x08\x63", b"garbage", b"\x08\x01\x1a\x01x"])
    def test_unreadable_state_is_refused(self, stored):
        with pytest.raises(ValueError, match="the ledger"):
            Ledger("job", OPTIONS, stored)
