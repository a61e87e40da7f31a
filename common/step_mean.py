"""One figure for a step's tokens or FLOPs, when they are counted and vary from step to step."""

# The figure changes once it has put the total off by this share.
_TOLERANCE = 0.01
# It is a mean over at least so many steps, or as many as came before them.
_LEAST_STEPS = 20


class StepMean:
    """Attributes:

    per_step: the mean of recent steps. It changes seldom, since a job keeps few changes.
    """

    def __init__(self) -> None:
        self.per_step = 0
        self._earlier_steps = self._steps = 0
        self._total = self._count = 0.0

    def add(self, count: float, steps: int = 1) -> bool:
        """Takes the count of so many steps together. Says whether `per_step` has changed."""
        self._total += count
        self._count += count
        self._steps += steps
        is_off = abs(self._count - self.per_step * self._steps) > _TOLERANCE * self._total
        if not is_off or self._steps < min(self._earlier_steps, _LEAST_STEPS):
            return False
        before, self.per_step = self.per_step, round(self._count / self._steps)
        self._earlier_steps += self._steps
        self._count, self._steps = 0, 0
        return self.per_step != before
