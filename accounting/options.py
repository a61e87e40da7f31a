"""What every account is told: a job's ledger, or a CI flavor's history."""

from dataclasses import dataclass

from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS


@dataclass(frozen=True)
class AccountOptions:
    """The pipeline's settings."""

    windows_seconds: tuple[int, ...] = DEFAULT_WINDOWS_SECONDS
    # They hold even for a job that asks for others.
    overrides_windows: bool = False
    # Causes of badput and custom events that every job leaves out of elapsed time.
    excluded: tuple[str, ...] = ()
    # However short the windows are, rollbacks, charts and the gate need this much history.
    min_history_seconds: int = max(DEFAULT_WINDOWS_SECONDS)

    @property
    def history_seconds(self) -> int:
        return max(self.min_history_seconds, *self.windows_seconds)
