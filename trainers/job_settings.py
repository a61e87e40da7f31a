"""What a job tells the pipeline of its settings."""

import time

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_FLOPS, MAX_TOKENS_PER_STEP
from goodstream.trainers.config import (
    DEFAULT_INTERVAL_SECONDS,
    LEAST_INTERVAL_SECONDS,
    GoodputConfig,
)
from goodstream.trainers.delivery.destination import is_file
from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.identity import chips
from goodstream.trainers.identity.rank import Rank
from goodstream.trainers.identity.scheduler import add_scheduler


class Settings:
    """The user's config, or else what a framework knows, or else what is detected."""

    def __init__(self, config: GoodputConfig, sender: Sender, rank: Rank) -> None:
        self.config, self._sender, self._rank = config, sender, rank
        self._chips = chips.Chips()
        self._counting_since = self._next_count = 0.0
        self._described: dict[str, object] = {}
        self._measures_waits = False

    def configure(self, config: GoodputConfig) -> None:
        self.config = config
        self._announce()

    def describe(self, **settings: object) -> None:
        """Valid settings that a framework knows."""
        self._described |= settings
        self._announce()

    def describe_step(self, batch_size: float, tokens: float, flops: float) -> None:
        """The size of one step, over all ranks. A figure that is out of range is unknown."""
        self.describe(
            goodput_batch_size=round(_within(batch_size, MAX_TOKENS_PER_STEP)),
            goodput_tokens_per_step=round(_within(tokens, MAX_TOKENS_PER_STEP)),
            goodput_flops_per_step=float(_within(flops, MAX_FLOPS)),
        )

    def count_chips_soon(self) -> None:
        """Devices come into use early in a job or its first steps, so later counts grow rarer."""
        self._counting_since = self._next_count = time.monotonic()

    def count_chips(self, only_if_due: bool = False) -> None:
        """A count that is no longer to be had stays."""
        if only_if_due and time.monotonic() < self._next_count:
            return
        self._next_count = 2 * time.monotonic() - self._counting_since
        before, tasks = self._chips, self._rank.tasks
        allocated = before if before.kind else chips.allocated(len(tasks) if tasks else None)
        self._chips = chips.in_use() or allocated
        if self._chips != before:
            self._announce()

    def set_measures_waits(self, measures_waits: bool) -> None:
        self._measures_waits = measures_waits
        self._announce()

    def _announce(self) -> None:
        detected = {
            "goodput_chips": self._chips.number,
            "goodput_accelerator_type": self._chips.kind,
        }
        unset = {
            name: value
            for name, value in [*detected.items(), *self._described.items()]
            if value and not getattr(self.config, name)
        }
        settings = job_settings(self.config.model_copy(update=unset))
        settings.sends_at_once = is_file(self._sender.address)
        settings.measures_waits = self._measures_waits
        self._sender.change_settings(settings)


def _within(number: float, most: int) -> float:
    return number if 0 < number <= most else 0


def job_settings(config: GoodputConfig) -> EventBatch.JobSettings:
    """What the pipeline needs to know of the config."""
    windows = config.rolling_windows_seconds if config.enable_rolling_window_goodput else []
    # A job that has not chosen follows the pipeline, whose windows are the same by default.
    has_chosen = "rolling_windows_seconds" in config.model_fields_set
    interval_seconds = config.goodput_upload_interval_seconds
    if interval_seconds < LEAST_INTERVAL_SECONDS:
        # MaxText's config for offline runs has 0.
        interval_seconds = DEFAULT_INTERVAL_SECONDS
    settings = EventBatch.JobSettings(
        skip_monitoring=not config.monitor_goodput,
        skip_windows=not windows,
        windows_seconds=sorted(set(windows)) if has_chosen else [],
        skip_step_time_deviation=not config.monitor_step_time_deviation,
        ideal_step_micros=round(config.configured_ideal_step_time * 1e6),
        excluded=config.goodput_excluded_causes,
        heartbeat_micros=round(interval_seconds * 1e6),
        accelerator_type=config.goodput_accelerator_type,
        chips=config.goodput_chips,
        pathways=config.enable_pathways_goodput,
        labels=config.goodput_labels,
        target_steps=config.goodput_target_steps,
        sends_at_once=is_file(config.goodput_destination),
        skip_evidence=not config.goodput_send_evidence,
        batch_size=config.goodput_batch_size,
        tokens_per_step=config.goodput_tokens_per_step,
        flops_per_step=config.goodput_flops_per_step,
        peak_flops_per_chip=config.goodput_peak_flops_per_chip,
    )
    add_scheduler(settings)
    return settings
