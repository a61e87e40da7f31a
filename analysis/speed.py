"""Stragglers, slowdowns and throughput, in the words of the terminal, the pages and the chat."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from goodstream.common.formatting import format_duration, format_time
from goodstream.protos.snapshot_pb2 import JobSnapshot, Slowdown, Straggler

_PHASES = {"data": "waiting for data", "compute": "computing"}


def late_now(snapshot: JobSnapshot) -> list[Straggler]:
    return [each for each in snapshot.stragglers if not each.HasField("until")]


def slowdown_now(snapshot: JobSnapshot) -> Slowdown | None:
    return next((each for each in snapshot.slowdowns if not each.HasField("until")), None)


def is_slow(snapshot: JobSnapshot) -> bool:
    return bool(late_now(snapshot) or slowdown_now(snapshot))


def by_host(stragglers: Iterable[Straggler]) -> list[list[Straggler]]:
    """Those of one host that are late in one phase are one thing to tell. The costliest first."""
    groups = defaultdict(list)
    for each in stragglers:
        groups[each.host or each.rank, each.phase].append(each)
    return sorted(groups.values(), key=lost_seconds, reverse=True)


def lost_seconds(stragglers: Iterable[Straggler]) -> float:
    return sum(each.lost_seconds for each in stragglers)


def ranks_in_words(group: list[Straggler]) -> str:
    """It holds users' text."""
    ranks = ", ".join(map(str, sorted(each.rank for each in group)))
    where = f" on {group[0].host}" if group[0].host else ""
    return f"{'ranks' if group[1:] else 'rank'} {ranks}{where}"


def stragglers_in_words(group: list[Straggler], quote: Callable[[str], str] = str) -> str:
    """Of one of `by_host`. `quote` is for the users' text in it."""
    worst, phase = group[0], _PHASES.get(group[0].phase, "working")
    return (
        f"{quote(ranks_in_words(group))} took {worst.excess_percent:,.0f}% longer than the others, "
        f"{phase}, {_when(worst)}. That cost {format_duration(lost_seconds(group))}."
    )


def slowdown_in_words(slowdown: Slowdown) -> str:
    before, after = slowdown.before_seconds, slowdown.after_seconds
    return (
        f"At step {slowdown.step:,}, steps went from {before:.3g} s to {after:.3g} s, "
        f"{_when(slowdown)}. That cost {format_duration(slowdown.lost_seconds)}."
    )


def divergence_in_words(snapshot: JobSnapshot) -> str:
    """Empty unless the newest loss is NaN or infinite."""
    if not snapshot.HasField("diverged_since"):
        return ""
    return f"The loss has been NaN or infinite since {format_time(snapshot.diverged_since)} UTC."


def _when(stretch: Straggler | Slowdown) -> str:
    if not stretch.HasField("until"):
        return f"since {format_time(stretch.since)} UTC"
    return f"from {format_time(stretch.since)} to {format_time(stretch.until)} UTC"


def speed_rows(snapshot: JobSnapshot) -> list[tuple[str, list[str]]]:
    """The heading and the cells of each row that it has: one for each window, and the run's."""
    columns = [*(snapshot.windows[size] for size in sorted(snapshot.windows)), snapshot.cumulative]
    formats: dict[str, tuple[str, Callable[[float], str]]] = {
        "imbalance_seconds": ("Waiting for slower ranks", format_duration),
        "slow_seconds": ("Lost to slowdowns", format_duration),
        "tokens": ("Tokens kept", _in_thousands),
        "tokens_per_second": ("Tokens kept a second", _in_thousands),
        "mfu_percent": ("MFU", "{:.1f}%".format),
    }
    rows = []
    for field, (heading, format_value) in formats.items():
        values = [getattr(figures, field) for figures in columns]
        if any(values):
            rows.append((heading, [format_value(each) if each else "-" for each in values]))
    return rows


def _in_thousands(number: float) -> str:
    for size, letter in (1e12, "T"), (1e9, "B"), (1e6, "M"):
        if number >= size:
            return f"{number / size:,.2f}{letter}"
    return f"{number:,.0f}"
