"""The model that post-training starts from. Nothing is downloaded.

A job that resumes reads `base_checkpoint_dir` again, so that folder must be kept.
"""

from typing import Self

import jax
import numpy as np
from pydantic import Field, model_validator

from goodstream.trainers.examples import checkpoints, loop, model, pretrain, text
from goodstream.trainers.examples.config import TrainConfig


class PostTrainConfig(TrainConfig):
    """`layers`, `width`, `heads` and `sequence_length` describe the base model."""

    base_checkpoint_dir: str = Field("", description="The checkpoint_dir of the base model's run.")
    base_steps: int = Field(300, gt=0, description="Without one, pre-train a base for this long.")
    sequence_length: int = Field(
        64, ge=text.EXAMPLE_LENGTH, description="The model's context, in characters."
    )

    @model_validator(mode="after")
    def _base_is_kept_apart(self) -> Self:
        base, own = self.base_checkpoint_dir, self.checkpoint_dir
        if base and own and checkpoints.location(base) == checkpoints.location(own):
            raise ValueError("checkpoint_dir is base_checkpoint_dir: saving would replace the base")
        return self


def base_weights(config: PostTrainConfig) -> model.Weights:
    """Another run's newest weights, or else a model pre-trained here and now.

    Either is part of training preparation, and is done again when the job resumes.
    """
    recipe = pretrain.prepare(config)
    if config.base_checkpoint_dir:
        return dict(checkpoints.read_base_weights(config.base_checkpoint_dir, recipe.weights))

    # Pre-training's own rate, so that tuning this job's does not change its base.
    state, train_step = loop.optimizer_for(
        recipe, TrainConfig.model_fields["learning_rate"].default
    )
    for step in range(config.base_steps):
        batch = recipe.load_batch(np.random.default_rng([config.seed, step]))
        state, _ = train_step(state, None, batch)
    return dict(jax.device_get(state["weights"]))
