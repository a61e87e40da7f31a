"""The hooks, called in Tunix's order. tests/tunix runs them in Tunix itself."""

import copy
from types import SimpleNamespace
from unittest import mock

import pytest

from goodstream.trainers import BaseTrainingHooks, RLTrainingHooks, goodput_job
from support.trainers import read_events, story

EVAL = ["CUSTOM_START", "CUSTOM_END"]


@pytest.fixture
def recorder(settings):
    with goodput_job(settings) as recorder:
        yield recorder


@pytest.fixture
def told(recorder, path):
    def told():
        assert recorder.flush(60)
        return story(read_events(path))[1:]

    return told


def evaluate(hooks, trainer):
    for _ in range(3):
        hooks.on_eval_step_start(trainer)
    hooks.on_eval_step_end(trainer, 0.5)


def train(hooks, steps):
    trainer = SimpleNamespace(train_steps=steps[0])
    evaluate(hooks, trainer)
    hooks.on_train_start(trainer)
    for trainer.train_steps in steps:
        for _ in range(4):
            hooks.on_train_step_start(trainer)
        hooks.on_train_step_end(trainer, trainer.train_steps, 0.5)
    evaluate(hooks, trainer)
    hooks.on_train_end(trainer)


def make_cluster(max_steps):
    config = SimpleNamespace(max_steps=max_steps)
    actor = SimpleNamespace(train_steps=0, config=config, is_managed_externally=True)
    return SimpleNamespace(actor_trainer=actor, global_steps=0)


def learn(hooks, cluster, rollout=lambda: None):
    """Two updates a global step, and two microbatches an update."""
    actor = cluster.actor_trainer
    while actor.train_steps < actor.config.max_steps:
        rollout()
        for completes_update in (False, True):
            hooks.on_train_start(actor)
            hooks.on_train_step_start(actor)
            if completes_update:
                actor.train_steps += 1
                hooks.on_train_step_end(actor, actor.train_steps - 1, 0.5)
            hooks.on_train_end(actor)
        cluster.global_steps = actor.train_steps // 2


def test_microbatches_are_one_step_and_evaluation_batches_one_span(recorder, told):
    train(BaseTrainingHooks(object(), None, None, recorder), [5, 6, 7])
    assert told() == [*EVAL, 5, 6, 7, *EVAL]


def test_a_retry_records_the_step_that_was_cut_off_again(recorder, told):
    hooks = BaseTrainingHooks(goodput_recorder=recorder)
    train(hooks, [0, 1])
    train(hooks, [1, 2])
    assert [item for item in told() if item not in EVAL] == [0, 1, 1, 2]


@pytest.mark.parametrize("kind", [BaseTrainingHooks, RLTrainingHooks])
@pytest.mark.parametrize(
    "broken", [None, object(), mock.Mock(**{"record_step_start_time.side_effect": OSError})]
)
def test_wrapped_hooks_get_every_call_whatever_the_recorder_does(kind, broken):
    wrapped, alone = mock.Mock(), mock.Mock()
    for hooks in (kind(goodput_recorder=broken, hooks=wrapped), alone):
        train(hooks, [0, 1])
        hooks.on_train_step_end("older Tunix", 1, 0.5, 0.1)
        hooks.on_train_step_end(train_ctx=None, train_step=1, train_loss=0.5, step_time=0.1)
    assert wrapped.mock_calls == alone.mock_calls


def test_a_wrapped_hook_can_stop_training(recorder, told):
    wrapped = SimpleNamespace(on_eval_step_end=mock.Mock(side_effect=StopIteration))
    with pytest.raises(StopIteration):
        train(BaseTrainingHooks(goodput_recorder=recorder, hooks=wrapped), [0])
    assert told() == EVAL


def test_an_evaluation_without_an_end_stops_at_the_next_step(recorder, told):
    hooks = BaseTrainingHooks(goodput_recorder=recorder)
    hooks.on_eval_step_start(None)
    hooks.on_train_step_start(SimpleNamespace(train_steps=3))
    assert told() == [*EVAL, 3]


def test_maxtexts_data_hooks_can_count_evaluation_batches():
    hooks = BaseTrainingHooks()
    for _ in range(2):
        for count in range(3):
            assert hooks.eval_metadata["eval_step_count"] == count
            hooks.on_eval_step_start(None)
        hooks.on_eval_step_end(None, 0.5)

    wrapped = SimpleNamespace(eval_metadata={"eval_step_count": 9})
    hooks = copy.copy(BaseTrainingHooks(hooks=wrapped))
    assert hooks.eval_metadata is wrapped.eval_metadata
    assert not hasattr(hooks, "metric_logger")


def test_a_trainer_without_orbax_gets_one_warning(recorder, told, caplog):
    hooks = BaseTrainingHooks(goodput_recorder=recorder, checkpoint_logger=object())
    train(hooks, [0])
    train(hooks, [1])
    assert 1 in told()
    assert caplog.text.count("will not be told of saves") == 1


def test_a_step_starts_before_its_rollout(recorder, told):
    cluster = make_cluster(max_steps=3)
    at_rollouts = []
    hooks = RLTrainingHooks(cluster, goodput_recorder=recorder)
    learn(hooks, cluster, lambda: at_rollouts.append(told()))
    assert at_rollouts == [[0], [0, 1], [0, 1, 2]]
    assert told() == [0, 1, 2]


@pytest.mark.parametrize("config", [None, {"num_test_batches": 5}])
def test_rl_evaluates_once_an_interval_even_if_that_fails(config, recorder, told, caplog):
    cluster = make_cluster(max_steps=10)
    failing = mock.Mock(side_effect=OSError("no test data"))
    learn(RLTrainingHooks(cluster, config, [], 2, [], recorder, evaluate=failing), cluster)
    assert failing.mock_calls == [mock.call(2), mock.call(4)]
    assert told() == [0, 1, 2, 3, 4, *EVAL, 5, 6, 7, 8, *EVAL, 9]
    assert "no test data" in caplog.text


def test_wrapped_rl_hooks_evaluate_inside_the_span(recorder, told):
    cluster = make_cluster(max_steps=4)
    seen = []
    wrapped = SimpleNamespace(on_train_step_end=lambda *_: seen.append(told()[-1]))
    learn(RLTrainingHooks(cluster, None, [], 1, goodput_recorder=recorder, hooks=wrapped), cluster)
    assert seen == [0, 1, "CUSTOM_START", 3]


@pytest.mark.parametrize(("interval", "batches"), [(0, 5), (-1, 5), (None, 5), (1, 0), (1, -1)])
def test_rl_with_evaluation_off_still_records_steps(interval, batches, recorder, told):
    cluster = make_cluster(max_steps=4)
    config, never = SimpleNamespace(num_test_batches=batches), mock.Mock()
    learn(RLTrainingHooks(cluster, config, None, interval, None, recorder, evaluate=never), cluster)
    assert told() == [0, 1, 2, 3]
    never.assert_not_called()


def test_rl_warns_of_an_interval_with_nothing_to_run(recorder, told, caplog):
    cluster = make_cluster(max_steps=4)
    learn(RLTrainingHooks(cluster, None, [], 1, goodput_recorder=recorder), cluster)
    assert told() == [0, 1, 2, 3]
    assert "nothing will be evaluated" in caplog.text
