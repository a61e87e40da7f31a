"""The checks that an event passes once, on its way in from Pub/Sub or a file."""

from goodstream.common.hosts import count_hosts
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


def check_labels(labels: dict[str, str]) -> dict[str, str]:
    check_range("the number of labels", len(labels), 0, limits.MAX_LABELS)
    for text in *labels, *labels.values():
        if not (text and text.isprintable()):
            raise ValueError(f"a label's key and value must be printable text, not {text!r:.60}")
        _check_length(text, "a label")
    return labels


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
    elif kind == Event.ALLOCATION:
        check_allocation(event.allocation)
    elif kind == Event.RANK_TIMES:
        _check_rank_times(event.rank_times)


def check_allocation(allocation: EventBatch.Allocation) -> None:
    submitted, started, ended = allocation.submitted, allocation.started, allocation.ended
    last = ended or allocation.seen or started or submitted
    if not 0 < submitted <= (started or submitted) <= last <= limits.MAX_TIME_SECONDS:
        raise ValueError("its times of submission, start and end are out of order or of range")
    if last - submitted > limits.MAX_ALLOCATION_SECONDS:
        raise ValueError("it lasted for over five years")
    if not (allocation.id and allocation.job) or allocation.chips < 0:
        raise ValueError("it lacks an id or a name, or has a negative number of chips")
    labels, pod_ids = allocation.labels, allocation.pod_ids
    check_range("the number of labels and ids", len(labels) + len(pod_ids), 0, limits.MAX_LABELS)
    # Most are too small to hold a name that is too long, and there may be millions.
    if allocation.ByteSize() > limits.MAX_NAME_CHARS:
        texts = allocation.id, allocation.part, allocation.job, allocation.accelerator_type
        for text in *texts, *pod_ids, *labels, *labels.values():
            _check_length(text, "a name")
    count_hosts(allocation.hosts)
    if allocation.HasField("failure"):
        _check_failure(allocation.failure)


def _check_rank_times(times: EventBatch.RankTimes) -> None:
    check_range("period_seconds", times.period_seconds, 1, limits.MAX_SPAN_SECONDS)
    by_rank = times.hosts, times.steps, times.own_micros, times.data_micros, times.sample_counts
    samples = sum(times.sample_counts)
    is_aligned = all(len(column) == len(times.ranks) for column in by_rank)
    if not (is_aligned and len(times.sample_steps) == len(times.sample_micros) == samples):
        raise ValueError("the lists of the ranks' times differ in length")
    all_micros = [*times.own_micros, *times.data_micros, *times.sample_micros]
    for what, values, least, most in (
        ("a rank", times.ranks, 0, limits.MAX_RANK),
        ("a rank's number of steps", times.steps, 1, limits.MAX_STEP),
        ("a rank's number of samples", times.sample_counts, 0, limits.MAX_RANK_SAMPLES),
        ("a rank's time", all_micros, 0, limits.MAX_ALLOCATION_SECONDS * _MICROS),
    ):
        check_range(what, min(values, default=least), least, most)
        check_range(what, max(values, default=least), least, most)
    _check_length(max(times.hosts, key=len, default=""), "the host's name")


def _check_failure(failure: EventBatch.Failure) -> None:
    if failure.reason not in set(Reason):
        raise ValueError(f"the failure's reason {failure.reason!r:.60} is unknown")
    check_range("the evidence's length", len(failure.evidence), 0, limits.MAX_EVIDENCE_CHARS)
    _check_length(failure.host, "the host's name")
    for rank in failure.rank, failure.local_rank:
        check_range("the failure's rank", rank, 0, 2**31 - 1)


def _check_settings(settings: EventBatch.JobSettings) -> None:
    check_range("the number of windows", len(settings.windows_seconds), 0, limits.MAX_WINDOWS)
    check_range("the number of labels", len(settings.labels), 0, limits.MAX_LABELS)
    check_range("the number of excluded causes", len(settings.excluded), 0, limits.MAX_EXCLUDED)
    if any(size <= 0 for size in settings.windows_seconds):
        raise ValueError("windows_seconds must be positive")
    for name in ("ideal_step_micros", "heartbeat_micros", "chips"):
        check_range(name, getattr(settings, name), 0, limits.MAX_TIME_SECONDS * _MICROS)
    check_range("target_steps", settings.target_steps, 0, limits.MAX_STEP)
    for name in "batch_size", "tokens_per_step":
        check_range(name, getattr(settings, name), 0, limits.MAX_TOKENS_PER_STEP)
    for name in "flops_per_step", "peak_flops_per_chip":
        check_range(name, getattr(settings, name), 0, limits.MAX_FLOPS)
    check_range("the number of unseen causes", len(settings.unseen), 0, limits.MAX_EXCLUDED)
    names = (settings.accelerator_type, settings.log_format, *settings.excluded, *settings.unseen)
    names += (settings.scheduler_id, settings.scheduler_attempt)
    for text in (*names, *settings.labels, *settings.labels.values()):
        _check_length(text, "a setting")


def _check_length(text: str, what: str) -> None:
    if len(text) > limits.MAX_NAME_CHARS:
        raise ValueError(f"{what} has {len(text)} characters; the limit is {limits.MAX_NAME_CHARS}")
