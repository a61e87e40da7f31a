"""The examples' Orbax checkpoints. Checkpoint N holds the state before step N."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from goodstream.trainers.examples.config import TrainConfig, refuse

Tree = Any


@contextlib.contextmanager
def open_checkpoints(config: TrainConfig) -> Iterator[ocp.CheckpointManager | None]:
    """The job's own checkpoints. The recorder hears of their saves and restores by itself."""
    if not config.checkpoint_dir:
        yield None
        return
    directory = location(config.checkpoint_dir)
    # Orbax would find out only in the first save, after training.
    if isinstance(directory, Path) and directory.is_file():
        refuse(f"checkpoint_dir: {directory} is a file")
    with ocp.CheckpointManager(
        directory,
        # A kill during a save leaves a temporary folder behind.
        options=ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True),
        item_handlers=ocp.StandardCheckpointHandler(),
    ) as manager:
        yield manager


def resume(manager: ocp.CheckpointManager | None, state: Tree) -> tuple[int, Tree]:
    """The next step to run, and the state to run it from."""
    if manager is None or not (step := manager.latest_step()):
        return 0, state
    _require_shapes(manager, state["weights"], "checkpoint_dir")
    return step, manager.restore(step, args=ocp.args.StandardRestore(state))


def read_base_weights(directory: str, like: Tree) -> Tree:
    """The newest weights of another run."""
    with ocp.CheckpointManager(
        location(directory),
        options=ocp.CheckpointManagerOptions(create=False),
        item_handlers=ocp.PyTreeCheckpointHandler(),
    ) as manager:
        if manager.latest_step() is None:
            refuse(f"base_checkpoint_dir: {directory} holds no checkpoint")
        _require_shapes(manager, like, "base_checkpoint_dir")
        wanted = {"weights": like}
        # As NumPy arrays, so it does not matter which devices saved them.
        as_arrays = ocp.checkpoint_utils.construct_restore_args(wanted)
        arguments = ocp.args.PyTreeRestore(wanted, restore_args=as_arrays, partial_restore=True)
        return manager.restore(manager.latest_step(), args=arguments)["weights"]


def _require_shapes(manager: ocp.CheckpointManager, weights: Tree, setting: str) -> None:
    def shapes(tree: Tree) -> dict[str, tuple[int, ...]]:
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(path): tuple(leaf.shape) for path, leaf in leaves}

    saved = shapes(manager.item_metadata(manager.latest_step()).tree.get("weights"))
    for name, shape in shapes(weights).items():
        if saved.get(name) != shape:
            refuse(
                f"{setting}: {manager.directory} is from another recipe or model size: "
                f"weights{name} is {saved.get(name, 'missing')} there and {shape} here"
            )


def location(directory: str) -> str | Path:
    """Orbax takes only URLs and absolute paths."""
    return directory.rstrip("/") if "://" in directory else Path(directory).expanduser().resolve()
