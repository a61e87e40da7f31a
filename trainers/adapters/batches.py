"""The size of a step, from the batches that one rank is given. Only their shapes are read."""

import math
from collections.abc import Mapping
from typing import Any

from goodstream.common.step_mean import StepMean
from goodstream.trainers.job_settings import Settings

# So many batches of one length show that the other ranks' have it too.
_LEAST_BATCHES = 4


class Batches:
    """Attributes:

    flops_per_token: zero if it is not known.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.flops_per_token = 0.0
        self._tokens, self._flops = StepMean(), StepMean()
        self._new_steps = self._new_tokens = self._batches = 0
        self._new_flops = 0.0
        self._length: int | None = None
        self._do_lengths_vary = False
        self._tokens_so_far: int | None = None
        self._told: tuple[int, int, float] | None = None

    def add(self, batch: Any, flops: float = 0) -> None:
        """`flops` are those of all ranks for their batches, if the trainer knows them."""
        token_ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
        if shape := getattr(token_ids, "shape", None):
            self._new_tokens += math.prod(shape)
            self._do_lengths_vary |= self._length not in (None, shape[-1])
            self._length = shape[-1]
        self._new_flops += flops
        self._batches += 1

    def end_step(self, replicas: int, batch_size: int, tokens_so_far: int | None = None) -> None:
        """Args:

        replicas: how many ranks take different batches.
        batch_size: over all ranks, or zero.
        tokens_so_far: over all ranks, if the trainer counts them.
        """
        self._new_steps += 1
        if tokens_so_far is not None:
            if self._tokens_so_far is not None:
                self._tokens.add(tokens_so_far - self._tokens_so_far)
            self._tokens_so_far = tokens_so_far
        elif replicas > 1 and self._do_lengths_vary:
            self._tokens, self._flops = StepMean(), StepMean()
        elif replicas == 1 or self._batches >= _LEAST_BATCHES:
            self._tokens.add(self._new_tokens * replicas, self._new_steps)
            self._flops.add(self._new_flops, self._new_steps)
            self._new_steps = self._new_tokens = self._new_flops = 0
        tokens = self._tokens.per_step
        size = batch_size, tokens, self._flops.per_step or tokens * self.flops_per_token
        if size != self._told:
            self._told = size
            self._settings.describe_step(*size)
