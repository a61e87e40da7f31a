"""Which adapter the launcher's hook attaches to which package."""

from collections.abc import Callable
from functools import cache, partial

from goodstream.trainers.adapters import huggingface, lightning, maxtext

_ATTACH_BY_PACKAGE: dict[str, Callable[[], None]] = {
    "maxtext": maxtext.attach,
    "transformers": huggingface.attach,
    **{package: partial(lightning.attach, package) for package in lightning.PACKAGES},
}


@cache
def attach(package: str) -> None:
    """Call it before the package is imported."""
    _ATTACH_BY_PACKAGE[package]()
