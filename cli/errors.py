"""How commands warn and fail."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from goodstream.common.formatting import printable

CHECK_FAILED = 1
BAD_INPUT = 2

_MODULES_BY_EXTRA = {
    "pipeline": ("apache_beam", "google.cloud.monitoring_v3"),
    "kubernetes": ("kubernetes",),
    "tensorboard": ("tensorboardX",),
    "demo": ("apache_beam", "google.cloud.monitoring_v3", "jax", "optax", "orbax", "pytest"),
}


class UsageError(Exception):
    """Bad input or usage: the message goes to stderr and the command exits with status 2."""


@contextmanager
def blaming(flag: str) -> Iterator[None]:
    """Turns a ValueError into a usage error that names the flag."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def require_extra(extra: str) -> None:
    """Stops the command unless the packages of that extra are installed."""
    for module in _MODULES_BY_EXTRA[extra]:
        if find_spec(module) is None:
            raise UsageError(
                f"this command needs the '{extra}' extra ({module} is missing): "
                f"install goodstream[{extra}], as in pip install '.[{extra}]' in a checkout"
            )


def warn(message: str) -> None:
    print(f"goodstream: warning: {printable(message)}", file=sys.stderr)
