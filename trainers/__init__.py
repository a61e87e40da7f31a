"""What runs in a training process."""

from goodstream.trainers.adapters.huggingface import HuggingFaceCallback
from goodstream.trainers.adapters.lightning import LightningCallback
from goodstream.trainers.adapters.tunix_hooks import BaseTrainingHooks, RLTrainingHooks
from goodstream.trainers.compat.cloud_logger import create_cloud_logger
from goodstream.trainers.compat.maxtext import (
    RECORD_JOB_END_TIME,
    RECORD_JOB_START_TIME,
    GoodputEvent,
    create_goodput_recorder,
    goodput_job,
    maybe_monitor_goodput,
    maybe_monitor_rolling_window_goodput,
    maybe_record_goodput,
    setup_checkpoint_logger,
)
from goodstream.trainers.config import GoodputConfig, get_goodput_job_name
from goodstream.trainers.recorder import GoodputRecorder, record_goodput

__all__ = [
    "RECORD_JOB_END_TIME",
    "RECORD_JOB_START_TIME",
    "BaseTrainingHooks",
    "GoodputConfig",
    "GoodputEvent",
    "GoodputRecorder",
    "HuggingFaceCallback",
    "LightningCallback",
    "RLTrainingHooks",
    "create_cloud_logger",
    "create_goodput_recorder",
    "get_goodput_job_name",
    "goodput_job",
    "maybe_monitor_goodput",
    "maybe_monitor_rolling_window_goodput",
    "maybe_record_goodput",
    "record_goodput",
    "setup_checkpoint_logger",
]
