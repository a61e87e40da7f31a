"""The training loop that every recipe shares, with its goodput recording.

It prints one JSON object a line, timed by its own clock and not by the recorder.
"""

import contextlib
import functools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from goodstream.trainers import (
    GoodputEvent,
    GoodputRecorder,
    goodput_job,
    maybe_record_goodput,
)
from goodstream.trainers.examples.checkpoints import open_checkpoints, resume
from goodstream.trainers.examples.config import TrainConfig, refuse
from goodstream.trainers.registry import running_job

Tree = Any
Metrics = dict[str, jax.Array]
Config = TypeVar("Config", bound=TrainConfig)


@dataclass(frozen=True)
class Recipe:
    """What sets one kind of training apart.

    Attributes:
        weights: what is trained and checkpointed.
        load_batch: makes a step's NumPy arrays, each with `batch_size` rows.
        loss: from weights, frozen weights and a batch, the loss and other figures to print.
            It is compiled. Rollouts belong here, where they count as training.
        frozen: weights that are only read, such as a base model, a reference or a teacher.
    """

    weights: Tree
    load_batch: Callable[[np.random.Generator], Tree]
    loss: Callable[[Tree, Tree, Tree], tuple[jax.Array, Metrics]]
    frozen: Tree = None


def train(config: Config, prepare: Callable[[Config], Recipe]) -> None:
    """Trains up to `config.steps`, data-parallel over all devices, from the newest checkpoint."""
    _print("start", time=time.time())
    target = config.goodput_target_steps or config.steps
    config = config.model_copy(update={"goodput_target_steps": target})
    with goodput_job(config) as recorder, contextlib.ExitStack() as cleanup:
        with maybe_record_goodput(recorder, GoodputEvent.TPU_INIT):
            mesh = _join_devices(config)

        with maybe_record_goodput(recorder, GoodputEvent.TRAINING_PREPARATION):
            recipe = prepare(config)
            state, train_step = optimizer_for(recipe, config.learning_rate)
            state, frozen = _on_devices((state, recipe.frozen), mesh)
            checkpoints = cleanup.enter_context(open_checkpoints(config))
            first_step, state = resume(checkpoints, state)

        for step in range(first_step, config.steps):
            started = time.time()
            with maybe_record_goodput(recorder, GoodputEvent.DATA_LOADING):
                # Seeded by the step, so that a resumed run sees the same data.
                batch = recipe.load_batch(np.random.default_rng([config.seed, step]))
                batch = _on_devices(batch, mesh, split_over="data")
            loaded = time.time()
            recorder.record_step_start_time(step)
            if step == config.hang_at_step:
                _hang(step, recorder, checkpoints)
            state, metrics = train_step(state, frozen, batch)
            recorder.record_step_result(step, metrics["loss"])
            figures = {name: float(value) for name, value in metrics.items()}
            timing = {"seconds": time.time() - started, "load_seconds": loaded - started}
            _print("step", step=step, **figures, started=started, **timing)

            done = step + 1
            if checkpoints and (done % config.checkpoint_period == 0 or done == config.steps):
                checkpoints.save(done, args=ocp.args.StandardSave(state))
        cleanup.close()
        # Before the job's end, which waits for the last events to be delivered.
        _print("end", time=time.time())


def optimizer_for(
    recipe: Recipe, learning_rate: float
) -> tuple[Tree, Callable[[Tree, Tree, Tree], tuple[Tree, Metrics]]]:
    """The first state, and the compiled step that takes a state, frozen weights and a batch."""
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(learning_rate))

    @functools.partial(jax.jit, donate_argnums=0)
    def train_step(state: Tree, frozen: Tree, batch: Tree) -> tuple[Tree, Metrics]:
        weights = state["weights"]
        with_gradients = jax.value_and_grad(recipe.loss, has_aux=True)
        (loss, metrics), gradients = with_gradients(weights, frozen, batch)
        updates, optimizer_state = optimizer.update(gradients, state["optimizer"], weights)
        state = {"weights": optax.apply_updates(weights, updates), "optimizer": optimizer_state}
        return state, {"loss": loss, **metrics}

    first_state = {"weights": recipe.weights, "optimizer": jax.jit(optimizer.init)(recipe.weights)}
    return first_state, train_step


def _join_devices(config: TrainConfig) -> Mesh:
    if config.coordinator_address:
        jax.distributed.initialize(
            config.coordinator_address,
            config.num_processes,
            config.process_id,
            cluster_detection_method="deactivate",
        )
    elif config.distributed:
        jax.distributed.initialize()
    if config.batch_size % jax.device_count():
        refuse(f"batch_size must be a multiple of the device count ({jax.device_count()})")
    return Mesh(np.array(jax.devices()), ("data",))


def _on_devices(tree: Tree, mesh: Mesh, split_over: str | None = None) -> Tree:
    """Copies arrays that every host holds whole to the mesh, replicated or split by rows."""
    sharding = NamedSharding(mesh, PartitionSpec(split_over) if split_over else PartitionSpec())
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(
            array.shape, sharding, np.asarray(array).__getitem__
        ),
        tree,
    )


def _hang(step: int, recorder: GoodputRecorder, checkpoints: ocp.CheckpointManager | None) -> None:
    """Whoever reads the line may kill the process and know what was saved and delivered."""
    if checkpoints:
        checkpoints.wait_until_finished()
    if job := running_job():
        # Its thread may not have noted yet that the last step is done.
        job.clock.stop(job.flush_timeout_seconds)
    recorder.flush()
    _print("hang", step=step, time=time.time())
    threading.Event().wait()


def _print(event: str, **fields: float) -> None:
    print(json.dumps({"event": event, **fields}, separators=(",", ":")), flush=True)
