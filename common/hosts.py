"""Hosts as schedulers name them."""

import hashlib
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from goodstream.protos.limits import MAX_LISTED, MAX_NAME_CHARS

_PATTERN = re.compile(r"(?:[^,\[]|\[[^][]*\])+")
_BRACKETS = re.compile(r"\[([^][]*)\]")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_MAX_BRACKETS = 8


def hosts_in(host_list: str) -> list[str]:
    """Of a list that `count_hosts` has taken, such as `n[01-03,7],login`."""
    hosts: list[str] = []
    for pattern in _PATTERN.findall(host_list):
        choices = [
            list(numbers_in(piece)) if index % 2 else [piece]
            for index, piece in enumerate(_BRACKETS.split(pattern))
        ]
        hosts += map("".join, product(*choices))
    return hosts


@lru_cache(2**16)
def count_hosts(host_list: str) -> int:
    """Raises ValueError if the list is malformed or too long."""
    if len(host_list) > MAX_LISTED or re.search(r"[][]", _BRACKETS.sub("", host_list)):
        raise ValueError(f"{host_list!r:.60} is not a list of hosts")
    count = 0
    for pattern in _PATTERN.findall(host_list):
        pieces = _BRACKETS.split(pattern)
        if len(pieces) > 2 * _MAX_BRACKETS or sum(map(len, pieces[::2])) > MAX_NAME_CHARS:
            raise ValueError(f"the host name {pattern!r:.60} is too long")
        count += math.prod(map(count_numbers, pieces[1::2]))
    if count > MAX_LISTED:
        raise ValueError(f"{host_list!r:.60} names over {MAX_LISTED:,} hosts")
    return count


def numbers_in(ranges: str) -> Iterator[str]:
    """`08-10,20-24:2` has 08, 09, 10, 20, 22 and 24."""
    for numbers, width in _ranges(ranges):
        yield from (f"{number:0{width}}" for number in numbers)


def count_numbers(ranges: str) -> int:
    return sum(len(numbers) for numbers, _ in _ranges(ranges))


def _ranges(ranges: str) -> Iterator[tuple[range, int]]:
    for text in ranges.split(","):
        if not (match := _RANGE.fullmatch(text)):
            raise ValueError(f"{text!r:.60} is not a number or a range")
        first, last, stride = match.groups()
        yield range(int(first), int(last or first) + 1, int(stride or 1)), len(first)


def pod_id(namespace: str, hostname: str) -> str:
    """What a trainer and the scheduler both know of a pod. It does not give the host away."""
    name = f"{namespace}/{hostname.partition('.')[0]}"
    return f"pod-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}"
