"""What provisioning is made of: one step for each resource."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from google.api_core import exceptions, retry
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage.retry import DEFAULT_RETRY
from google.protobuf.json_format import MessageToDict

_TIMEOUT_SECONDS = 30
_RETRY = retry.Retry(timeout=_TIMEOUT_SECONDS)
# Arguments for a call that is safe to repeat, and for one that could make a second copy.
REPEATABLE: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "retry": _RETRY}
ONCE: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "retry": None}
STORAGE = {**REPEATABLE, "retry": DEFAULT_RETRY.with_timeout(_TIMEOUT_SECONDS)}


class ProvisionError(Exception):
    """The message says which resource, and why."""


@dataclass(frozen=True)
class Step:
    """With no `apply`, the resource is as it should be. With no `drifted` fields, it is new."""

    apply: Callable[[], object] | None = None
    drifted: Sequence[str] = ()

    @property
    def outcome(self) -> str:
        return "unchanged" if self.apply is None else "updated" if self.drifted else "created"


def as_dict(message: Any) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def drifted_fields(wanted: Any, found: Any) -> list[str]:
    """Monitoring fills in names and defaults, so only what the definition sets is compared."""
    actual = as_dict(found)
    return [key for key, value in as_dict(wanted).items() if not _holds(actual.get(key), value)]


def _holds(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(_holds(actual.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        return len(actual or ()) == len(wanted) and all(map(_holds, actual, wanted))
    return bool(actual == wanted)


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        raise ProvisionError(f"cannot sign in to Google Cloud: {error}") from error
    # The storage client's connection errors are OSErrors.
    except (exceptions.GoogleAPIError, OSError, ProvisionError) as error:
        raise ProvisionError(f"cannot {action}: {error}") from error
