"""The size of a step and the chips that it runs on, from the figures that a log prints.

A reader gives each figure as it was written, under one of these names:

    chips, mesh     the number of chips, or numbers whose product that is
    devices         JAX's devices, which are chips only if there is a `chip` or a `gpu`
    chip, peak      its name, and its FLOP/s unless the log says that this is a `guessed_peak`
    batch, length   a step's samples over all ranks, and each one's tokens unless that `varies`
    step_tokens     a step's tokens over all ranks, where the log gives them outright
    ms, seconds     how long a step took
    tflops, tps     each device's TFLOP and tokens a second
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from goodstream.common.formatting import as_name
from goodstream.common.peaks import devices_per_chip, peak_flops
from goodstream.protos.limits import MAX_CHIPS, MAX_FLOPS, MAX_TOKENS_PER_STEP

# These differ from line to line. The others hold until they are given again.
_OF_ONE_LINE = ("ms", "seconds", "tflops", "tps")
# A figure is not worked out from numbers whose rounding may put it off by more than this share.
_MAX_ERROR = 0.05
# It is worked out again only from numbers that are so many times more precise.
_MORE_PRECISE = 3


class StepSize(NamedTuple):
    """As the job's settings name them. Zero is unknown."""

    chips: int
    accelerator_type: str
    peak_flops_per_chip: float
    batch_size: int
    tokens_per_step: int
    flops_per_step: float


class _Rounded(NamedTuple):
    value: float = 0
    # How far off it may be, as a share.
    error: float = math.inf

    def or_better(self, value: float, error: float) -> "_Rounded":
        is_better = error <= _MAX_ERROR and error * _MORE_PRECISE < self.error
        return _Rounded(value, error) if is_better else self


class StepSizes:
    """Of one attempt.

    Attributes:
        counted_tokens: those of a step, if the log counts them.
    """

    def __init__(self, earlier: "StepSizes | None" = None) -> None:
        """`earlier` is of the attempt before, if this one's start was not seen."""
        self._figures: dict[str, str] = dict(earlier._figures) if earlier else {}
        self.counted_tokens = 0
        self._tokens = self._flops_per_token = self._flops_per_sample = _Rounded()

    def note(self, figures: Mapping[str, str | None]) -> StepSize:
        given = {name: text for name, text in figures.items() if text is not None}
        ms, seconds, tflops, tps = (_rounded(given.pop(name, "")) for name in _OF_ONE_LINE)
        self._figures |= given
        time = seconds if seconds.value else _Rounded(ms.value / 1000, ms.error)
        devices, batch = self._devices(), int(self._number("batch", MAX_TOKENS_PER_STEP))
        flops = 1e12 * tflops.value
        if tps.value:
            self._tokens = self._tokens.or_better(
                tps.value * time.value * devices, tps.error + time.error
            )
            self._flops_per_token = self._flops_per_token.or_better(
                flops / tps.value, tflops.error + tps.error
            )
        elif batch:
            self._flops_per_sample = self._flops_per_sample.or_better(
                flops * time.value * devices / batch, tflops.error + time.error
            )
        return self._size(devices, batch)

    def _size(self, devices: int, batch: int) -> StepSize:
        figures, chip = self._figures, as_name(self._figures.get("chip", ""))
        are_chips = "devices" not in figures or "gpu" in figures or chip
        tokens = (
            int(self._number("step_tokens", MAX_TOKENS_PER_STEP))
            or batch * int(self._number("length", MAX_TOKENS_PER_STEP))
            or _roundest(self._tokens)
        )
        flops = tokens * self._flops_per_token.value or batch * self._flops_per_sample.value
        if "varies" in figures:
            tokens = flops = 0
        tokens = self.counted_tokens or tokens
        uses_peak = "guessed_peak" not in figures and not peak_flops(chip)
        return StepSize(
            chips=devices // devices_per_chip(chip) if are_chips else 0,
            accelerator_type=chip,
            peak_flops_per_chip=self._number("peak", MAX_FLOPS) if uses_peak else 0,
            batch_size=batch,
            tokens_per_step=tokens if 0 <= tokens <= MAX_TOKENS_PER_STEP else 0,
            flops_per_step=flops if flops <= MAX_FLOPS else 0,
        )

    def _devices(self) -> int:
        if "mesh" in self._figures:
            count = math.prod(map(int, re.findall(r"\d+", self._figures["mesh"])))
            return count if count <= MAX_CHIPS else 0
        return int(self._number("chips", MAX_CHIPS) or self._number("devices", MAX_CHIPS))

    def _number(self, name: str, most: int) -> float:
        number = _rounded(self._figures.get(name, "")).value
        return number if number <= most else 0


def _rounded(text: str) -> _Rounded:
    if not text:
        return _Rounded()
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return _Rounded()
    if not 0 < value <= MAX_FLOPS:
        return _Rounded()
    return _Rounded(value, 0.5 * 0.1 ** len(text.partition(".")[2]) / value)


def _roundest(count: _Rounded) -> int:
    """Of the counts that the rounding allows, the one with the most factors of two.

    So two attempts of one size give the same count, and that is nearly always the true one.
    """
    if not count.value:
        return 0
    least = math.ceil(count.value * (1 - count.error))
    most = max(math.floor(count.value * (1 + count.error)), least)
    free_bits = ((least - 1) ^ most).bit_length() - 1
    return most >> free_bits << free_bits
