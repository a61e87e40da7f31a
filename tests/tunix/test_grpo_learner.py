"""Tunix's GRPO learner, with real rollouts of its toy transformer."""

import time
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from tunix.rl import rl_cluster
from tunix.rl.grpo.grpo_learner import GRPOConfig, GRPOLearner
from tunix.rl.rollout.base_rollout import RolloutConfig
from tunix.tests.test_common import MockVocab, ModelConfig, ToyTransformer

from goodstream.trainers import RLTrainingHooks, goodput_job, setup_checkpoint_logger
from support.trainers import Event, of_kind, read_events, without_save_waits

STEPS, SCORING_SECONDS, EVAL_SECONDS = 8, 0.2, 0.3


def make_cluster(directory):
    vocab = MockVocab()
    shape = ModelConfig(num_layers=1, vocab_size=vocab.GetPieceSize())
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
    roles = rl_cluster.Role
    return rl_cluster.RLCluster(
        actor=ToyTransformer(shape, rngs=nnx.Rngs(0)),
        reference=ToyTransformer(shape, rngs=nnx.Rngs(0)),
        tokenizer=vocab,
        cluster_config=rl_cluster.ClusterConfig(
            role_to_mesh=dict.fromkeys([roles.ACTOR, roles.REFERENCE, roles.ROLLOUT], mesh),
            rollout_engine="vanilla",
            training_config=rl_cluster.RLTrainingConfig(
                actor_optimizer=optax.sgd(0.01),
                max_steps=STEPS,
                eval_every_n_steps=STEPS,
                mini_batch_size=2,
                train_micro_batch_size=1,
                checkpoint_root_directory=str(directory),
            ),
            rollout_config=RolloutConfig(
                max_tokens_to_generate=4, max_prompt_length=8, kv_cache_size=16
            ),
        ),
    )


@pytest.mark.clock
def test_rollouts_are_training_and_evaluation_is_badput(settings, path, replay, tmp_path):
    scored_at, evaluations = [], {}

    def reward(prompts, completions, **_):
        scored_at.append(time.time())
        time.sleep(SCORING_SECONDS)
        return [float(len(text)) for text in completions]

    def evaluate(step):
        began = time.time()
        time.sleep(EVAL_SECONDS)
        evaluations[step] = time.time() - began

    with goodput_job(settings) as recorder:
        cluster = make_cluster(tmp_path / "checkpoints")
        learner = GRPOLearner(
            rl_cluster=cluster, reward_fns=reward, algo_config=GRPOConfig(num_generations=2)
        )
        cluster.actor_trainer.with_training_hooks(
            RLTrainingHooks(
                cluster,
                SimpleNamespace(num_test_batches=1),
                eval_interval=3,
                goodput_recorder=recorder,
                evaluate=evaluate,
                checkpoint_logger=setup_checkpoint_logger(settings),
            )
        )
        learner.train([{"prompts": np.array(["hello world", "My name is"])}] * (STEPS + 2))

    events = read_events(path)
    steps = of_kind(events, Event.STEP_START)
    assert [event.step for event in steps] == list(range(STEPS))
    # Each step holds the rollouts of its own two microbatches.
    step_of_rollout = np.searchsorted([event.time_micros / 1e6 for event in steps], scored_at) - 1
    assert list(step_of_rollout) == sorted([*range(STEPS)] * 2)
    saved = [event.step for event in of_kind(without_save_waits(events), Event.CHECKPOINT_SAVE)]
    assert saved[-1] == STEPS
    assert len(saved) == len(set(saved))

    snapshot = replay()
    figures = snapshot["cumulative"]
    assert (snapshot["state"], snapshot["disruptions"], snapshot["warnings"]) == ("finished", 0, [])
    assert (figures["steps_completed"], figures["steps_lost"]) == (STEPS, 0)
    assert figures["productive_seconds"] >= len(scored_at) * SCORING_SECONDS
    assert list(evaluations) == [3, 6]
    figures["custom_badput_seconds"].pop("save_wait", None)
    assert figures["custom_badput_seconds"] == {
        "eval": pytest.approx(sum(evaluations.values()), abs=0.1)
    }
