"""Tunix's PeftTrainer crashes and resumes. The figures are checked against a second clock."""

import time
from collections import defaultdict

import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from tunix.sft.peft_trainer import PeftTrainer, TrainingConfig

from goodstream.trainers import BaseTrainingHooks, GoodputEvent, goodput_job, maybe_record_goodput
from support.trainers import Event, of_kind, read_events, without_save_waits

STEPS, MICROBATCHES, SAVE_EVERY, EVAL_EVERY = 30, 3, 10, 6
CRASH_AT, RESUME_AT = 17, 10


def batches(count, seconds_each):
    """The pauses give steps and evaluations a length that can be measured."""
    random = np.random.default_rng(count)
    for _ in range(count):
        time.sleep(seconds_each)
        x = random.normal(size=(8, 4)).astype(np.float32)
        yield {"x": x, "y": x @ np.arange(4, dtype=np.float32)[:, None]}


class EvalSet:
    def __iter__(self):
        return batches(3, 0.05)


class Stopwatch:
    """Stands for a user's own hooks."""

    def __init__(self, crash_at=None):
        self.crash_at = crash_at
        self.microbatch_times = defaultdict(list)
        self.evaluations = []
        self.losses = []
        self._eval_began = None

    def on_train_step_start(self, trainer):
        self.microbatch_times[trainer.train_steps].append(time.time())
        if trainer.train_steps == self.crash_at:
            raise MemoryError

    def on_train_step_end(self, trainer, step, loss):
        self.losses.append(float(loss))

    def on_eval_step_start(self, trainer):
        self._eval_began = self._eval_began or time.time()

    def on_eval_step_end(self, trainer, loss):
        self.evaluations.append((self._eval_began, time.time()))
        self._eval_began = None

    def start_of(self, step):
        return self.microbatch_times[step][0]


def train(settings, directory, stopwatch):
    with goodput_job(settings) as recorder:
        with maybe_record_goodput(recorder, GoodputEvent.TRAINING_PREPARATION):
            config = TrainingConfig(
                max_steps=STEPS,
                eval_every_n_steps=EVAL_EVERY,
                gradient_accumulation_steps=MICROBATCHES,
                checkpoint_root_directory=str(directory),
                checkpointing_options=ocp.CheckpointManagerOptions(save_interval_steps=SAVE_EVERY),
            )
            trainer = PeftTrainer(nnx.Linear(4, 1, rngs=nnx.Rngs(0)), optax.sgd(0.1), config)
            trainer.with_loss_fn(lambda model, x, y: jnp.mean((model(x) - y) ** 2))
        trainer.with_training_hooks(BaseTrainingHooks(goodput_recorder=recorder, hooks=stopwatch))
        try:
            trainer.train(batches(STEPS * MICROBATCHES, 0.03), EvalSet())
        finally:
            trainer.checkpoint_manager.close()


@pytest.mark.clock
def test_accumulation_evaluation_and_a_resume(settings, path, replay, tmp_path):
    first, second = Stopwatch(crash_at=CRASH_AT), Stopwatch()
    with pytest.raises(MemoryError):
        train(settings, tmp_path / "checkpoints", first)
    assert replay()["state"] == "failed"
    restarted_at = time.time()
    train(settings, tmp_path / "checkpoints", second)

    assert second.losses[-1] < first.losses[0] / 100
    assert {len(times) for times in second.microbatch_times.values()} == {MICROBATCHES}
    events = read_events(path)
    steps = [event.step for event in of_kind(events, Event.STEP_START)]
    assert steps == [*range(CRASH_AT + 1), *range(RESUME_AT, STEPS)]
    saves = of_kind(without_save_waits(events), Event.CHECKPOINT_SAVE)
    assert [save.step for save in saves] == [1, 10, 20, 30]  # Orbax always saves the first.
    assert [each.step for each in of_kind(events, Event.CHECKPOINT_RESTORE)] == [RESUME_AT]

    snapshot = replay()
    figures, badput = snapshot["cumulative"], snapshot["cumulative"]["badput_seconds"]
    assert (snapshot["state"], snapshot["disruptions"], snapshot["warnings"]) == ("finished", 1, [])
    assert (figures["steps_completed"], figures["steps_lost"]) == (STEPS, CRASH_AT - RESUME_AT)
    assert figures["checkpoint_saves"] == len(saves)

    evaluations = first.evaluations + second.evaluations
    assert len(evaluations) == 3 + 5  # Before training and after every sixth step.
    pauses = evaluations + [
        (save.time_micros / 1e6, (save.time_micros + save.checkpoint.blocking_micros) / 1e6)
        for save in saves
    ]

    def stepping(start, end):
        return end - start - sum(b - a for a, b in pauses if start <= a < end)

    def close_to(seconds, slack_seconds=0.1):
        return pytest.approx(seconds, abs=slack_seconds)

    figures["custom_badput_seconds"].pop("save_wait", None)
    assert figures["custom_badput_seconds"] == {
        "eval": close_to(sum(end - start for start, end in evaluations))
    }
    assert badput["WASTED_PROGRESS_FROM_DISRUPTION"] == close_to(
        stepping(first.start_of(RESUME_AT), first.start_of(CRASH_AT))
    )
    # After the crash it may have waited for its last save.
    edges = [each.time_micros / 1e6 for each in events if each.name == "save_wait"]
    edges = [each for each in edges if each < restarted_at] or [0]
    assert badput["INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION"] == close_to(
        restarted_at - first.start_of(CRASH_AT) - (edges[-1] - edges[0])
    )
    # No entry marks the last step's end, so it counts for a typical step.
    kept = stepping(first.start_of(0), first.start_of(RESUME_AT))
    kept += stepping(second.start_of(RESUME_AT), second.start_of(STEPS - 1))
    kept += snapshot["ideal_step_seconds"]
    assert figures["productive_seconds"] + badput["PROGRAM_STARTUP"] == close_to(kept)
    assert figures["productive_seconds"] >= STEPS * MICROBATCHES * 0.03


def test_steps_with_a_nan_loss_are_diverged(settings, path):
    data = list(batches(8, 0))
    data[3]["y"][0] = np.nan
    with goodput_job(settings) as recorder:
        config = TrainingConfig(max_steps=len(data), eval_every_n_steps=100)
        trainer = PeftTrainer(nnx.Linear(4, 1, rngs=nnx.Rngs(0)), optax.sgd(0.1), config)
        trainer.with_loss_fn(lambda model, x, y: jnp.mean((model(x) - y) ** 2))
        trainer.with_training_hooks(BaseTrainingHooks(goodput_recorder=recorder))
        trainer.train(data)
    events = read_events(path)
    (diverged,) = of_kind(events, Event.LOSS_DIVERGED)
    starts = [each.time_micros for each in of_kind(events, Event.STEP_START)]
    assert diverged.step == 3
    assert starts[2] < diverged.time_micros <= starts[3]
