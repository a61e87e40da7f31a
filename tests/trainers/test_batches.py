"""The size of a step, from the batches that a PyTorch framework gives one rank."""

import numpy as np
import pytest

from goodstream.trainers import goodput_job
from goodstream.trainers.adapters.batches import Batches
from goodstream.trainers.registry import running_job
from support.trainers import Event, of_kind, read_events


@pytest.mark.parametrize(
    ("lengths", "replicas", "counted", "tokens"),
    [
        ([10], 8, None, 320),
        # With one rank, all are seen. With more, the others' lengths are not.
        ([10, 30], 1, None, 80),
        ([10, 30], 8, None, 0),
        ([10, 30], 8, 500, 500),
    ],
)
def test_tokens_that_vary_are_known_only_if_all_are_counted(
    settings, path, lengths, replicas, counted, tokens
):
    with goodput_job(settings):
        batches = Batches(running_job().settings)
        for step in range(200):
            batches.add({"input_ids": np.zeros((4, lengths[step % len(lengths)]))})
            batches.end_step(replicas, 4 * replicas, counted and counted * step)
    told = [each.settings for each in of_kind(read_events(path), Event.SETTINGS)]
    assert (told[-1].batch_size, told[-1].tokens_per_step) == (4 * replicas, tokens)
    assert max(each.tokens_per_step for each in told) <= 1.5 * tokens
    assert len(told) < 8
