"""A pytest plugin that runs the tests in the order that SHUFFLE_SEED gives."""

import os
import random


def pytest_collection_modifyitems(items):
    random.Random(int(os.environ["SHUFFLE_SEED"])).shuffle(items)
