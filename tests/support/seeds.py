import pytest


def seeds(count, quick):
    """Parameters for a property test. Only the first `quick` run in `make test`."""
    return [pytest.param(n, marks=[pytest.mark.slow] if n >= quick else []) for n in range(count)]
