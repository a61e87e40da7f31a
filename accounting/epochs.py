"""Step numbers that start again in each epoch, as when a loop passes the batch's index."""

from goodstream.accounting.log import AttemptLog, Epochs
from goodstream.accounting.rows import MINUTE_MS
from goodstream.accounting.thresholds import MAX_DISPATCH_MS, PATIENCE_MS, STALL_FACTOR, STALL_MS

# At an epoch's end, a host that ran ahead waits for about this many queued steps.
_QUEUED_STEPS = 40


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
    interval_ms = times[-1] - times[-2]
    if interval_ms <= MAX_DISPATCH_MS or length == epochs.length:
        longest_gap_ms = PATIENCE_MS
    else:
        queue_ms = _QUEUED_STEPS * interval_ms // stride
        longest_gap_ms = max(STALL_MS, STALL_FACTOR * interval_ms, queue_ms)
    if restored or time_ms - max(times[-1], busy_ms) > longest_gap_ms:
        return None
    return Epochs(epochs.offset + length, length, time_ms)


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
