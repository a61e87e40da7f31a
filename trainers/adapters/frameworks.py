"""Which adapter the launcher's hook attaches to which package."""

from collections.abc import Callable
from functools import cache, partial

from goodstream.trainers.adapters import (
    deepspeed,
    huggingface,
    lightning,
    maxtext,
    orbax,
    patches,
    plain_loop,
    pytorch,
    torchtitan,
)

_ATTACH_BY_PACKAGE: dict[str, Callable[[], object]] = {
    "deepspeed": deepspeed.attach,
    "maxtext": maxtext.attach,
    "orbax.checkpoint": orbax.attach,
    "torch": pytorch.attach,
    "torchtitan": torchtitan.attach,
    "transformers": huggingface.attach,
    **{package: partial(lightning.attach, package) for package in lightning.PACKAGES},
}


@cache
def attach(package: str) -> object:
    """Call it before the package is imported, but for torch, Orbax and DeepSpeed, afterwards."""
    if module := lightning.PACKAGES.get(package):
        # The callback leaves out the Tuner's searches, which are no plain loops either.
        patches.watch(f"{module}.trainer.trainer", "Trainer.fit", _fit, "the job")
    return _ATTACH_BY_PACKAGE[package]()


def _fit(*args: object, **kwargs: object) -> patches.Watch:
    plain_loop.give_way()
    yield
