"""Step numbers that start again in each epoch, as when a loop passes the batch's index."""

from goodstream.accounting.attempts.log import AttemptLog, Epochs
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import CompactEvent, outcome_and_target
from goodstream.accounting.rows import MINUTE_MS, NEVER_MS
from goodstream.accounting.thresholds import SILENCE_TIMEOUT_MS, STALL_FACTOR

# Epochs differ in length by this share at most.
_LENGTH_SLACK = 0.1
# A job that goes back further than this many step events has a checkpoint to restore. Looking so
# far ahead would also keep too many events unsettled.
_MOST_EVENTS_ROLLED_BACK = 20_000


def next_epoch(log: AttemptLog, time_ms: int, logged: int) -> Epochs | None:
    """The new numbering, if a step number that fell to `logged` only begins another epoch."""
    times, numbers, epochs = log.step_times, log.step_numbers, log.epochs.now
    stride = log.stride
    last_logged = numbers[-1] - epochs.offset
    if logged > stride or last_logged < logged + 2 * stride or len(numbers) < 3:
        return None
    # Another rank may be logging this epoch's first steps a little late.
    if log.writers.now.has_peers and time_ms - epochs.start_ms < MINUTE_MS:
        return None
    busy_ms, restored = log.since_last_step(time_ms + 1)
    length = last_logged + stride - logged
    # An evaluation that nobody marked often comes between two epochs.
    longest_gap_ms = max(SILENCE_TIMEOUT_MS, STALL_FACTOR * (times[-1] - times[-2]))
    if restored or time_ms - max(times[-1], busy_ms) > longest_gap_ms:
        return None
    return Epochs(epochs.offset + length, length, time_ms)


def comes_round_again(
    events: list[CompactEvent], fall: int, log: AttemptLog, length: int
) -> tuple[bool, int]:
    """Whether the step numbers that fell at that index rise as far as before, and fall again.

    The end of a job whose target is both passes says the same. Also gives the time of the event
    that decides it, or NEVER_MS.
    """
    fall_ms, _, first, _, writer = events[fall]
    if length > _MOST_EVENTS_ROLLED_BACK * log.stride:
        return True, fall_ms
    slack, reached = _LENGTH_SLACK * length, first
    for index in range(fall + 1, len(events)):
        time_ms, kind, value, _, other_writer = events[index]
        is_whole = reached + log.stride - first >= length - slack
        if kind == kinds.JOB_START:
            return False, time_ms
        if other_writer != writer:
            continue
        if kind == kinds.JOB_END:
            _, target_steps = outcome_and_target(value)
            return is_whole and target_steps > length + slack, time_ms
        if kind != kinds.STEP:
            continue
        # Among peers, a slower rank repeats numbers, and may still be in the pass before.
        if log.writers.now.has_peers and not is_whole:
            reached = max(reached, value) if 2 * (value - reached) < length else reached
        elif value < reached and (value <= log.stride or not log.writers.now.has_peers):
            return is_whole and value <= log.stride, time_ms
        elif value - first > length + slack:
            return False, time_ms
        else:
            reached = max(reached, value)
    return False, NEVER_MS


def resumed_epoch(log: AttemptLog, time_ms: int, logged: int, reached_step: int) -> Epochs:
    """The numbering of an attempt's first step. Until then it has that of the attempt before.

    Nothing says which epoch a checkpoint was from, so it is taken to be the newest that fits.
    """
    length = log.epochs.now.length
    _, restored = log.since_last_step(time_ms + 1)
    if not length or not (restored or logged > 1):
        return Epochs(start_ms=time_ms)
    offset = log.epochs.now.offset + length
    while offset > 0 and offset + logged > reached_step:
        offset -= length
    return Epochs(max(offset, 0), length, time_ms)
