"""What a chip costs for an hour, as the user gives it. There is no default."""

import math
from collections.abc import Iterable


class Prices:
    """Each is `DOLLARS`, or `TYPE=DOLLARS` for one type of accelerator. Raises ValueError."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._by_type: dict[str, float] = {}
        for text in texts:
            kind, _, dollars = text.rpartition("=")
            try:
                price = float(dollars.strip().removeprefix("$"))
            except ValueError:
                price = math.nan
            if not 0 <= price < 1e6:
                raise ValueError(f"{text!r} is not dollars a chip-hour, as in 2.5 or a100=2.5")
            if self._by_type.setdefault(kind.strip().casefold(), price) != price:
                raise ValueError(f"{kind.strip() or 'the default'} has two prices")

    def __bool__(self) -> bool:
        return bool(self._by_type)

    def cost(self, chip_hours: float, accelerator_type: str) -> float:
        """NaN if they have no price."""
        default = self._by_type.get("", math.nan)
        return chip_hours and chip_hours * self._by_type.get(accelerator_type.casefold(), default)


NO_PRICES = Prices()
