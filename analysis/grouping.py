"""Usage by one key or two, and where keys have given values. It always adds up to the same."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache

from goodstream.analysis.prices import NO_PRICES, Prices
from goodstream.analysis.usage import NO_STEPS, PRODUCTIVE, Hours, JobDay, Usage, most_lost_first
from goodstream.common.causes import Cause
from goodstream.common.hosts import hosts_in
from goodstream.common.reasons import NOTICES

NO_FAILURE = "(no failure)"
NO_LABEL = "(none)"
UNKNOWN = "(unknown)"
QUEUED = "(queued)"
LABEL = "label:"
KEYS = ("job", "part", "cause", "reason", "host", "day", "week", "accelerator_type")
# These divide a job's time, so a group of them has no goodput.
KEYS_OF_TIME = frozenset({"part", "cause", "reason"})
PARTS = ("queued", "unmonitored", "down", "lost", "slow", "productive")
KEYS_IN_WORDS = f"{', '.join(KEYS)} or {LABEL}KEY"

# More jobs than this are given in runs of this many, each in order, so that memory stays level.
_MOST_SORTED = 20_000
_OUTAGE = Cause.RECOVERY.value

Keys = tuple[str, ...]
# The value that each of some keys must have.
Filters = Mapping[str, str]


@lru_cache(2**12)
def _monday(day: str) -> str:
    return str((given := date.fromisoformat(day)) - timedelta(given.weekday()))


# A job's day has one value for each of these. The other keys divide it.
_VALUES: dict[str, Callable[[JobDay], str]] = {
    "job": lambda each: each.job,
    "day": lambda each: each.day,
    "week": lambda each: _monday(each.day),
    "accelerator_type": lambda each: each.accelerator_type or UNKNOWN,
    "host": lambda each: each.hosts,
    "part": lambda each: "",
    "cause": lambda each: "",
    "reason": lambda each: "",
}


def is_key(key: str) -> bool:
    return key in _VALUES or (key.startswith(LABEL) and key != LABEL)


def can_combine(keys: Iterable[str]) -> bool:
    """A failure's reason cuts across the causes, and so across the parts."""
    of_time = KEYS_OF_TIME.intersection(keys)
    return "reason" not in of_time or len(of_time) == 1


def parse_keys(by: str, filters: Iterable[str] = ()) -> Keys:
    keys = tuple(each.strip() for each in by.split(","))
    check_keys([*keys, *filters])
    if len(keys) > 2 or len(set(keys)) < len(keys):
        raise ValueError(f"{by!r} is not one key, or two different ones")
    return keys


def parse_filters(texts: Iterable[str]) -> Filters:
    filters: dict[str, str] = {}
    for text in texts:
        key, equals, value = (each.strip() for each in text.partition("="))
        if not equals:
            raise ValueError(f"{text!r} is not KEY=VALUE")
        if filters.setdefault(key, value) != value:
            raise ValueError(f"{key} has two values")
    check_keys(list(filters))
    return filters


def check_keys(keys: list[str]) -> None:
    for key in keys:
        if not is_key(key):
            raise ValueError(f"{key!r} is not {KEYS_IN_WORDS}")
    if not can_combine(keys):
        raise ValueError("causes and reasons are two views of the same time, so give only one")


def where(days: Iterable[JobDay], filters: Filters) -> Iterator[JobDay]:
    """What belongs to the group with those values."""
    # A host keeps its stragglers only while the time is whole.
    for key in sorted(filters, key=KEYS_OF_TIME.__contains__):
        days = _with_value(days, key, filters[key])
    return iter(days)


def _with_value(days: Iterable[JobDay], key: str, value: str) -> Iterator[JobDay]:
    value_of, divide = _getter(key), _DIVIDERS.get(key)
    for day in days:
        if divide is None:
            if value_of(day) == value:
                yield day
            continue
        part = divide(day.usage, value_of(day)).get(value)
        if part and (part.running_hours or not part.is_empty):
            is_of_one_host = key == "host" and day.hosts
            yield replace(day, usage=part, hosts=value if is_of_one_host else day.hosts)


def usage_by(days: Iterable[JobDay], keys: Keys, prices: Prices = NO_PRICES) -> Iterator[Usage]:
    """The earliest day first, and the most lost. Each job's days must come together."""
    getters = list(map(_getter, keys))
    is_by_job, job = "job" in keys, ""
    # By the keys' values and the type of accelerator, which decides the price.
    sums: dict[tuple[Keys, str], Usage] = {}
    for day in days:
        if is_by_job and day.job != job and len(sums) >= _MOST_SORTED:
            yield from _groups(sums, keys, prices)
            sums = {}
        job, values = day.job, tuple([get(day) for get in getters])
        if (usage := sums.get((values, day.accelerator_type))) is None:
            usage = sums[values, day.accelerator_type] = Usage(values)
        usage.add(day.usage)
    yield from _groups(sums, keys, prices)


def order_for(keys: Keys) -> Callable[[Usage], tuple[object, ...]]:
    if keys == ("part",):
        return lambda each: (PARTS.index(each.group),)
    times = [place for place, key in enumerate(keys) if key in ("day", "week")]
    if not times:
        return lambda each: (most_lost_first(each), each.key)
    return lambda each: (each.key[times[0]], most_lost_first(each), each.key)


def _getter(key: str) -> Callable[[JobDay], str]:
    label = key.removeprefix(LABEL)
    return _VALUES.get(key) or (lambda each: each.labels.get(label, NO_LABEL))


def _groups(sums: dict[tuple[Keys, str], Usage], keys: Keys, prices: Prices) -> list[Usage]:
    dividers = [(place, _DIVIDERS[key]) for place, key in enumerate(keys) if key in _DIVIDERS]
    groups: dict[Keys, Usage] = {}
    for (_, accelerator_type), whole in sums.items():
        parts = [whole]
        for place, divide in dividers:
            parts = [part for each in parts for part in _divided(each, place, divide)]
        for part in parts:
            if prices:
                part.cost = prices.cost(part.chip_hours.total, accelerator_type)
                part.lost_cost = prices.cost(part.chip_hours.lost, accelerator_type)
            if groups.setdefault(part.key, part) is not part:
                groups[part.key].add(part)
    return sorted((each for each in groups.values() if not each.is_empty), key=order_for(keys))


_Divider = Callable[[Usage, str], dict[str, Usage]]


def _divided(whole: Usage, place: int, divide: _Divider) -> Iterator[Usage]:
    for name, part in divide(whole, whole.key[place]).items():
        part.key = (*whole.key[:place], name, *whole.key[place + 1 :])
        yield part


def _by_host(whole: Usage, host_list: str) -> dict[str, Usage]:
    """No host is to blame for a preemption or a time limit, or has a share in the queue."""
    hosts = hosts_in(host_list) or [UNKNOWN]
    parts = {host: Usage() for host in [*hosts, UNKNOWN]}
    held = replace(whole, queued_hours=0, disruptions=0, interruptions=[])
    held.chip_hours = replace(whole.chip_hours, by_straggler={})
    held.hours_without_chips = replace(whole.hours_without_chips, by_straggler={})
    for host in hosts:
        parts[host].add(held, 1 / len(hosts))
        # Each of them ran for all of that time.
        parts[host].running_hours = whole.running_hours
    parts[UNKNOWN].queued_hours = whole.queued_hours
    for each in whole.interruptions:
        blamed = parts.setdefault((each.reason not in NOTICES and each.host) or UNKNOWN, Usage())
        blamed.interruptions.append(each)
        blamed.disruptions += 1
    for host, hours in whole.chip_hours.by_straggler.items():
        parts.setdefault(host or UNKNOWN, Usage()).chip_hours.by_straggler[host] = hours
    for host, hours in whole.hours_without_chips.by_straggler.items():
        parts.setdefault(host or UNKNOWN, Usage()).hours_without_chips.by_straggler[host] = hours
    return parts


def _by_part(whole: Usage, _: str) -> dict[str, Usage]:
    def divide(hours: Hours) -> dict[str, Hours]:
        others = dict(hours.by_cause)
        outage = {_OUTAGE: others.pop(_OUTAGE, 0)}
        slow, full_speed = hours.slow, hours.productive - hours.slow
        return {
            "down": _lost_to(outage),
            "lost": _lost_to(others),
            "slow": Hours(slow, slow, slow=slow, by_straggler=dict(hours.by_straggler)),
            "productive": Hours(full_speed, full_speed),
        }

    parts = _by_hours(whole, divide, "productive")
    parts["queued"], parts["unmonitored"] = parts.pop(QUEUED), parts.pop(NO_STEPS, Usage())
    parts["down"].interruptions += whole.interruptions
    return parts


def _lost_to(by_cause: dict[str, float]) -> Hours:
    hours = sum(by_cause.values())
    return Hours(hours, lost=hours, by_cause=by_cause)


def _by_cause(whole: Usage, _: str) -> dict[str, Usage]:
    def divide(hours: Hours) -> dict[str, Hours]:
        parts = {cause: _lost_to({cause: each}) for cause, each in hours.by_cause.items()}
        return parts | {PRODUCTIVE: Hours(hours.productive, hours.productive, slow=hours.slow)}

    parts = _by_hours(whole, divide, PRODUCTIVE)
    if whole.interruptions:
        parts.setdefault(_OUTAGE, Usage()).interruptions += whole.interruptions
    return parts


def _by_reason(whole: Usage, _: str) -> dict[str, Usage]:
    def divide(hours: Hours) -> dict[str, Hours]:
        parts = {k: Hours(h, lost=h, by_reason={k: h}) for k, h in hours.by_reason.items()}
        otherwise_lost = max(hours.lost - sum(hours.by_reason.values()), 0)
        rest = Hours(hours.productive + otherwise_lost, hours.productive, otherwise_lost)
        rest.slow = hours.slow
        return parts | {NO_FAILURE: rest}

    parts = _by_hours(whole, divide, NO_FAILURE)
    for each in whole.interruptions:
        parts.setdefault(each.reason, Usage()).interruptions.append(each)
    return parts


def _by_hours(
    whole: Usage, divide: Callable[[Hours], dict[str, Hours]], working: str
) -> dict[str, Usage]:
    """`working` names the part that has the productive time."""
    chips, others = (
        divide(hours) | _without_steps(hours)
        for hours in (whole.chip_hours, whole.hours_without_chips)
    )
    parts = {k: Usage((), chips.get(k, Hours()), others.get(k, Hours())) for k in chips | others}
    parts[working].goodput_is_upper_bound = whole.goodput_is_upper_bound
    parts[QUEUED] = Usage(queued_hours=whole.queued_hours)
    return parts


def _without_steps(whole: Hours) -> dict[str, Hours]:
    rest = whole.total - whole.productive - whole.lost
    # Less is an error of rounding.
    return (
        {NO_STEPS: Hours(rest, unmonitored=whole.unmonitored)} if rest > 1e-9 * whole.total else {}
    )


_DIVIDERS: dict[str, _Divider] = {
    "host": _by_host,
    "part": _by_part,
    "cause": _by_cause,
    "reason": _by_reason,
}
