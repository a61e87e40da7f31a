"""The checks that an event passes once, on its way in from Pub/Sub or a file."""

from goodstream.common.reasons import Reason
from goodstream.protos import limits
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import check_range

Event = EventBatch.Event

_KINDS = frozenset(Event.Kind.values()) - {Event.KIND_UNSPECIFIED}
# The only thing that these carry is a time, and a step number.
_PLAIN_KINDS = frozenset(
    {Event.STEP_START, Event.STEP_DONE, Event.DATA_LOADING_START, Event.DATA_LOADING_END}
)
_MAX_COUNT = 10**12
_MICROS = 1_000_000


def check_version(batch: EventBatch) -> None:
    if not 1 <= batch.version <= limits.EVENTS_VERSION:
        raise ValueError(
            f"the batch has format version {batch.version}; "
            f"this goodstream reads 1 to {limits.EVENTS_VERSION}"
        )


def check_job_name(name: object) -> str:
    """The name without the spaces around it, which the trainer's config drops too."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"the job name must be text that is not empty, not {name!r:.60}")
    _check_length(name, "the job name")
    if not name.isascii() and name.encode(errors="replace").decode() != name:
        raise ValueError(f"the job name {name!a} is not valid text")
    return name.strip()


def check_event(event: Event) -> None:
    """Raises ValueError with the cause unless the ledger can take the event."""
    check_range("time_micros", event.time_micros, 0, limits.MAX_TIME_SECONDS * _MICROS)
    check_range("step", event.step, 0, limits.MAX_STEP)
    kind = event.kind
    if kind in _PLAIN_KINDS:
        return
    if kind not in _KINDS:
        raise ValueError(f"event kind {kind} is unknown")
    if event.outcome not in Event.Outcome.values():
        raise ValueError(f"outcome {event.outcome} is unknown")
    _check_length(event.name, "an event's name")
    check_range("count", event.count, 0, _MAX_COUNT)
    most_micros = limits.MAX_SPAN_SECONDS * _MICROS
    check_range("blocking_micros", event.checkpoint.blocking_micros, 0, most_micros)
    check_range("duration_micros", event.duration_micros, 0, most_micros)
    check_range("target_steps", event.target_steps, 0, limits.MAX_STEP)
    _check_length(event.process.host, "the host's name")
    if kind == Event.SLICE_COUNTS:
        total = max(event.slices.total, 1)
        check_range("the number of active slices", event.slices.active, 0, total)
        check_range("the number of available slices", event.slices.available, 0, total)
    elif kind == Event.SETTINGS:
        _check_settings(event.settings)
    elif kind == Event.FAILURE:
        _check_failure(event.failure)


def _check_failure(failure: EventBatch.Failure) -> None:
    if failure.reason not in set(Reason):
        raise ValueError(f"the failure's reason {failure.reason!r:.60} is unknown")
    check_range("the evidence's length", len(failure.evidence), 0, limits.MAX_EVIDENCE_CHARS)
    _check_length(failure.host, "the host's name")


def _check_settings(settings: EventBatch.JobSettings) -> None:
    check_range("the number of windows", len(settings.windows_seconds), 0, limits.MAX_WINDOWS)
    check_range("the number of labels", len(settings.labels), 0, limits.MAX_LABELS)
    check_range("the number of excluded causes", len(settings.excluded), 0, limits.MAX_EXCLUDED)
    if any(size <= 0 for size in settings.windows_seconds):
        raise ValueError("windows_seconds must be positive")
    for name in ("ideal_step_micros", "heartbeat_micros", "chips"):
        check_range(name, getattr(settings, name), 0, limits.MAX_TIME_SECONDS * _MICROS)
    check_range("target_steps", settings.target_steps, 0, limits.MAX_STEP)
    check_range("the number of unseen causes", len(settings.unseen), 0, limits.MAX_EXCLUDED)
    names = (settings.accelerator_type, settings.log_format, *settings.excluded, *settings.unseen)
    for text in (*names, *settings.labels, *settings.labels.values()):
        _check_length(text, "a setting")


def _check_length(text: str, what: str) -> None:
    if len(text) > limits.MAX_NAME_CHARS:
        raise ValueError(f"{what} has {len(text)} characters; the limit is {limits.MAX_NAME_CHARS}")
