"""The rules for what real training loops do. Times are in seconds."""

import pytest

from support.ledgers import (
    Event,
    checkpoint,
    compilation,
    event,
    heartbeats,
    on_time,
    replayed,
    seconds_by_cause,
    span,
    steps,
    streamed,
    warnings,
)
from support.simulated.host_and_device import COMPILE, CUSTOM, DATA, HostAndDevice
from support.simulated.simulator import EPOCH, SAVE, WASTED

START = event(0, "JOB_START")


def assert_close(job, points):
    snapshot, truth = replayed(job.events, job.now + 0.001), job.truth()
    run = snapshot.cumulative
    found = {"productive": run.productive_seconds, **run.badput_seconds}
    for cause in {*truth, *found}:
        assert found.get(cause, 0) == pytest.approx(truth[cause], abs=truth.total() * points / 100)
    return snapshot


class TestAHostThatRunsAhead:
    SHAPES = pytest.mark.parametrize(
        ("step_seconds", "read_every", "depth"),
        [(8, 10, 32), (3, 50, 32), (3, 500, 32), (0.5, 250, 999), (40, 2, 32), (30, 20, 4)],
    )

    @SHAPES
    def test_all_of_it_is_work_at_the_mean_step_time(self, step_seconds, read_every, depth):
        job = HostAndDevice(0, step_seconds, read_every=read_every, depth=depth)
        snapshot = assert_close(job.start(compile_seconds=200).train(1000).finish(), points=0.2)
        assert snapshot.cumulative.steps_completed == 1000
        assert snapshot.cumulative.step_seconds == pytest.approx(step_seconds, rel=0.01)
        assert snapshot.ideal_step_seconds == pytest.approx(step_seconds, rel=0.03)
        assert warnings(snapshot) == []

    @SHAPES
    def test_it_is_training_during_every_wait(self, step_seconds, read_every, depth):
        job = HostAndDevice(0, step_seconds, read_every=read_every, depth=depth)
        # One long burst alone cannot be told from a fast job that hangs.
        job.start(compile_seconds=0).train(read_every if min(read_every, depth) > 64 else 0)
        for _ in range(3):
            job.train(max(read_every, 10))
            assert replayed(job.events, job.now).state == "training"

    @SHAPES
    def test_a_freeze_inside_a_wait_is_a_stall(self, step_seconds, read_every, depth):
        job = HostAndDevice(0, step_seconds, read_every=read_every, depth=depth)
        job.start().train(499).freeze(1200).train(1)
        beats = heartbeats(int(EPOCH), int(job.now))
        assert replayed(job.events + beats, job.now - 1).state == "stalled"
        run = assert_close(job.train(500).finish(), points=0.2).cumulative
        assert run.badput_seconds["STALL"] == pytest.approx(1200, rel=0.05)

    def test_a_fast_job_that_freezes_is_no_burst(self):
        events = [START, *steps(0, 0, 100, 0.02), *steps(302, 100, 100, 0.02)]
        assert seconds_by_cause(events, 304) == {"productive": 4, "STALL": 300}
        assert replayed([*events, *heartbeats(0, 100)], 100).state == "stalled"

    def test_a_rollback_costs_the_steps_time_and_not_that_of_their_events(self):
        job = HostAndDevice(0, 8, read_every=10).start().train(101).kill(900).start(95).train(35)
        run = replayed(job.finish().events, job.now + 1).cumulative
        assert run.steps_lost == 5
        assert run.badput_seconds[WASTED] == pytest.approx(5 * 8, rel=0.05)


class TestSlowInput:
    @pytest.mark.parametrize("load_at", ["before", "after"])
    @pytest.mark.parametrize("healthy_steps", [12, 35, 200])
    def test_the_excess_over_the_earlier_pace_is_a_wait(self, load_at, healthy_steps):
        job = HostAndDevice(0, 2, load_seconds=0.001, load_at=load_at)
        job.start().train(healthy_steps)
        job.load_seconds = 7
        job.train(500)
        job.load_seconds = 0.001
        assert (
            assert_close(job.train(100).finish(), points=1).cumulative.badput_seconds[DATA] > 2400
        )

    def test_input_that_turns_slow_little_by_little(self):
        job = HostAndDevice(0, 2, load_seconds=0.5).start().train(50)
        for _ in range(1000):
            job.load_seconds += 0.005
            job.train(1)
        assert assert_close(job.finish(), points=1).cumulative.goodput_percent < 65

    def test_the_earlier_pace_holds_across_a_restart(self):
        job = HostAndDevice(0, 2, load_seconds=0.5).start().train(200).kill(100)
        job.load_seconds = 6
        assert_close(job.start(200).train(400).finish(), points=1)

    @pytest.mark.parametrize("load_share", [0.1, 0.45])
    def test_hidden_loads_cost_nothing_when_the_batch_grows(self, load_share):
        job = HostAndDevice().start()
        for step_seconds in (1, 2, 4):
            job.step_seconds, job.load_seconds = step_seconds, load_share * step_seconds
            job.train(205)
        snapshot = replayed(job.finish().events, job.now + 1)
        assert (DATA in snapshot.cumulative.badput_seconds, warnings(snapshot)) == (False, [])

    def test_a_job_that_is_starved_from_its_first_step_gets_a_note(self):
        job = HostAndDevice(0, 1, load_seconds=3, load_at="before").start().train(200).finish()
        assert warnings(replayed(job.events, job.now + 1)) == ["input_unmeasured"]


class TestTheDevicesClock:
    @pytest.mark.parametrize("load_at", ["before", "inside", "after"])
    @pytest.mark.parametrize("read_every", [1, 20])
    def test_waits_for_data_count_from_the_first_step(self, load_at, read_every):
        shape = {"load_at": load_at, "read_every": read_every}
        job = HostAndDevice(0, 1, measured=True, load_seconds=3, **shape)
        snapshot = assert_close(job.start().train(200).finish(), points=0.5)
        assert (snapshot.device_clock, warnings(snapshot)) == (True, [])

    def test_a_save_counts_from_when_the_queued_steps_are_done(self):
        job = HostAndDevice(0, 3, measured=True, read_every=1000).start().train(100).save(5)
        run = assert_close(job.train(100).finish(), points=0.1).cumulative
        assert (run.badput_seconds[SAVE], run.checkpoint_saves) == (pytest.approx(5, abs=0.01), 1)

    def test_steps_that_were_only_queued_are_not_lost_work(self):
        job = HostAndDevice(0, 3, measured=True, read_every=1000).start().train(100)
        sent = [each for each in job.events if each.time_micros <= job.now * 1e6]
        sent += [event(job.now + 900, "JOB_START"), *steps(job.now + 900, 60, 9)]
        assert replayed(sent, job.now + 909).cumulative.steps_lost == 100 - 32 - 60

    def test_results_that_stop_coming_leave_the_work_productive(self):
        events = [START, *steps(0, 0, 2001), *(event(n + 1, "STEP_DONE", step=n) for n in range(9))]
        assert seconds_by_cause(events, 2000) == {"productive": 2000}


class TestCompilation:
    PREPARED = (START, *span("TRAINING_PREP", 0, 10))

    def test_the_gap_between_preparation_and_the_first_load(self):
        events = [*self.PREPARED, *span("DATA_LOADING", 70, 72), *steps(73, 0, 31)]
        expected = {"TRAINING_PREP": 10, COMPILE: 60, DATA: 2, "OTHER": 1, "productive": 30}
        assert seconds_by_cause(events, 103) == expected
        assert seconds_by_cause(events, 50)[COMPILE] == 40

    def test_measured_spans_replace_that_and_may_nest(self):
        events = [*self.PREPARED, compilation(20, 30), compilation(25, 10), *steps(70, 0, 31)]
        expected = {"TRAINING_PREP": 10, COMPILE: 30, "OTHER": 30, "productive": 30}
        assert seconds_by_cause(events, 100) == expected

    def test_a_function_that_is_compiled_again_in_training_is_named(self):
        events = [START, *steps(0, 0, 1), compilation(0, 9, "at_start"), *steps(10, 1, 30)]
        events += [compilation(39, 5, "f"), *steps(45, 31, 30), compilation(74, 3, "f")]
        run = replayed([*events, *steps(78, 61, 11)], 88).cumulative
        assert run.badput_seconds == {COMPILE: 9 + 5 + 3}
        assert [(r.function, r.count, r.seconds) for r in run.recompilations] == [("f", 2, 8)]


class TestEpochs:
    EPOCH_ONE = (START, *steps(0, 0, 100))

    @pytest.mark.parametrize("measured", [False, True])
    @pytest.mark.parametrize("read_every", [1, 20])
    def test_nothing_is_lost_and_a_warning_says_why(self, measured, read_every):
        job = HostAndDevice(0, 5, measured=measured, read_every=read_every, epoch_steps=100)
        snapshot = assert_close(job.start().train(600).finish(), points=0.3)
        assert (snapshot.disruptions, snapshot.cumulative.steps_completed) == (0, 600)
        assert warnings(snapshot) == ["step_numbers"]

    def test_a_marked_evaluation_between_epochs_is_no_break(self):
        events = [*self.EPOCH_ONE, *span("CUSTOM", 100, 700), *steps(700, 0, 100)]
        events += steps(800, 0, 51)
        assert seconds_by_cause(events, 850) == {"productive": 250, CUSTOM: 600}

    @pytest.mark.parametrize("second", [40, 100, 300])
    def test_one_fall_to_the_start_is_a_rollback(self, second):
        end = event(100 + second, "JOB_END", outcome=Event.SUCCEEDED)
        snapshot = replayed([*self.EPOCH_ONE, *steps(100, 0, second), end], 500)
        assert snapshot.cumulative.goodput_percent == pytest.approx(
            100 * second / (100 + second), abs=0.01
        )
        assert (snapshot.disruptions, warnings(snapshot)) == (1, ["step_numbers"])

    def test_two_passes_that_make_up_the_target_are_epochs(self):
        end = event(200, "JOB_END", outcome=Event.SUCCEEDED, target_steps=200)
        snapshot = replayed([*self.EPOCH_ONE, *steps(100, 0, 100), end], 500)
        assert (snapshot.state, snapshot.cumulative.goodput_percent) == ("finished", 100)

    def test_the_third_pass_mends_the_first_however_long_ago_that_was(self):
        events = [
            START,
            *steps(0, 0, 500, 30),
            *steps(15_000, 0, 500, 30),
            *steps(30_000, 0, 9, 30),
        ]
        assert streamed(on_time(events[:-9]), 29_990, 900).cumulative.steps_lost == 499
        assert streamed(on_time(events), 30_250, 900) == replayed(events, 30_250)
        assert replayed(events, 30_250).cumulative.goodput_percent == 100

    @pytest.mark.parametrize(
        "then",
        [
            steps(400, 0, 50),
            [checkpoint("RESTORE", 100, 2), *steps(102, 0, 50)],
            steps(100, 40, 50),
        ],
    )
    def test_after_a_break_or_a_restore_or_from_another_step_it_is_a_rollback(self, then):
        assert replayed([*self.EPOCH_ONE, *then], 450).disruptions == 1

    def test_a_restart_resumes_in_the_newest_epoch_that_fits(self):
        events = [*self.EPOCH_ONE, *steps(100, 0, 100), *steps(200, 0, 31)]
        events += [event(300, "JOB_START"), *steps(300, 80, 10)]
        assert replayed(events, 309).cumulative.steps_lost == 20 + 30


class TestGapsThatRecur:
    EVENTS = (START, *steps(0, 0, 100), *steps(400, 100, 100), *steps(800, 200, 100))

    @pytest.mark.parametrize("beats", [[], heartbeats(0, 2000)])
    def test_it_is_badput_but_no_alarm_until_it_is_overdue(self, beats):
        events = [*self.EVENTS, *beats]
        halted = "stalled" if beats else "down"
        states = [replayed(events, as_of).state for as_of in (390, 790, 1190, 1600)]
        assert states == [halted, halted, "training", halted]
        assert seconds_by_cause(events, 1190) == {"productive": 300, "STALL": 890}

    def test_a_stall_at_another_step_is_an_alarm_at_once(self):
        events = [*self.EVENTS, *steps(1200, 300, 40), *heartbeats(0, 1400)]
        assert replayed(events, 1400).state == "stalled"


class TestSliceCounts:
    @staticmethod
    def slices(seconds, active):
        return event(seconds, "SLICE_COUNTS", slices={"active": active, "available": 4, "total": 4})

    def test_a_count_before_the_start_holds_from_the_start(self):
        events = [self.slices(5, 4), event(10, "JOB_START"), *steps(10, 0, 101), self.slices(60, 2)]
        assert replayed(events, 110).cumulative.stepping_slice_efficiency == 0.75

    def test_time_before_the_first_count_is_left_out(self):
        events = [START, *steps(0, 0, 101), self.slices(60, 2), self.slices(80, 4)]
        run = replayed(events, 100).cumulative
        assert (run.stepping_slice_efficiency, run.available_slice_efficiency) == (0.75, 1)
