"""MaxText's pre-training on data that turns slow at batch 30, and fails at batch 50."""

import itertools
import runpy
import time

from maxtext.input_pipeline.synthetic_data_processing import SyntheticDataIterator

next_batch, batches = SyntheticDataIterator.__next__, itertools.count()


def bad_next_batch(iterator):
    batch = next(batches)
    if batch == 50:
        raise OSError("shard 7 is damaged")
    if batch >= 30:
        time.sleep(1)
    return next_batch(iterator)


SyntheticDataIterator.__next__ = bad_next_batch
runpy.run_module("maxtext.trainers.pre_train.train", run_name="__main__")
