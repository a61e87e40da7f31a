"""What the lines of each trainer's output mean. docs/contributing.md says how to add a format."""

import re
from enum import Enum, auto
from typing import NamedTuple

from goodstream.common.causes import EVAL, Cause
from goodstream.common.reasons import Reason


class Says(Enum):
    """What a line tells. Its time is the first stamp before its key, or else its group `time`.

    Any line may have the group `target`: the number of steps that the run is to take.
    """

    # A process has started. Several such lines in a row are one start.
    START = auto()
    # For a start that has no time: it was at `time`, or `seconds` before the next time.
    LAUNCHED = auto()
    # It only tells the time.
    TIME = auto()
    # Training carries on after `step`, or at `next_step`.
    RESUME = auto()
    # The first step begins.
    BEGIN = auto()
    # `step` is done. If the line has no time, each step since the last took `seconds` or `ms`.
    STEP = auto()
    # Each took `seconds` or `ms`. It ended at the line's time, or else it began at the last.
    SAVED = auto()
    RESTORED = auto()
    EVALUATED = auto()
    SAVE_START = auto()
    SAVE_END = auto()
    # Around a save that another line times. They show whether the last one was cut short.
    SAVING = auto()
    SAVE_DONE = auto()
    EVAL_START = auto()
    # With no start, it began with the line of the step `after`, if that was logged.
    EVAL_END = auto()
    # No more steps are due, but a last save or evaluation may follow.
    STEPS_DONE = auto()
    # Nothing is left to do but to shut down.
    SUCCESS = auto()
    # The same, if no more steps are due.
    TESTED = auto()
    # The trainer leaves in good order, for the row's reason.
    EXIT = auto()
    # It may say that the process is to stop, and is read as an error even if steps follow.
    NOTICE = auto()


class Row(NamedTuple):
    says: Says
    # Text that every such line has. Looking for it is far faster than a pattern.
    key: str
    # It must match where the key begins.
    pattern: re.Pattern[str]
    reason: Reason = Reason.UNKNOWN


class TextFormat(NamedTuple):
    name: str
    step: Row
    others: tuple[Row, ...]
    # Causes and custom events that such logs do not show, or do not always.
    unseen: tuple[str, ...]
    first_step: int = 1


def _row(says: Says, key: str, then: str = "", reason: Reason = Reason.UNKNOWN) -> Row:
    return Row(says, key, re.compile(re.escape(key) + then), reason)


# Bounded, so that a very long line takes no longer than many short ones.
_ANY = r".{0,500}?"
_WHOLE = r"\d{1,12}"
_NUMBER = r"\d{1,12}(?:\.\d+)?"
_DATETIME = r"[^]\n]{0,100}\] datetime: (?P<time>[^\n]{19,26})"
# `name ....: (min, max)`, or before 2022 `name: time`.
_TIMER = rf"(?: \.+)?: (?:\({_NUMBER}, )?(?P<ms>{_NUMBER})"
_NOTICES = (_row(Says.NOTICE, "CANCELLED AT "), _row(Says.NOTICE, "SIGTERM"))

MEGATRON = TextFormat(
    "Megatron-LM output",
    _row(
        Says.STEP,
        " iteration",
        rf"[ =] *(?P<step>{_WHOLE})/ *(?P<target>\d+) \|{_ANY}time[ _]per[ _]iteration"
        rf"(?:(?: \(ms\): |_ms=)(?P<ms>{_NUMBER})| \(s\): (?P<seconds>{_NUMBER}))",
    ),
    (
        _row(Says.START, "using world size: "),
        _row(Says.LAUNCHED, "time to initialize megatron (seconds): ", f"(?P<seconds>{_NUMBER})"),
        _row(Says.LAUNCHED, "[before library-setup", _DATETIME),
        _row(Says.TIME, "[after megatron is initialized", _DATETIME),
        _row(Says.TIME, "[after model, optimizer, and learning rate", _DATETIME),
        _row(
            Says.RESUME,
            "successfully loaded checkpoint ",
            rf"{_ANY} at iteration +(?P<step>{_WHOLE})",
        ),
        _row(Says.RESTORED, " load-checkpoint", _TIMER),
        _row(Says.BEGIN, "[before the start of training step", _DATETIME),
        _row(Says.SAVED, " save-checkpoint", f"(?:-non-persistent)?{_TIMER}"),
        _row(Says.EVALUATED, " evaluate ..", rf"\.*{_TIMER}"),
        _row(Says.SAVING, "saving checkpoint at iteration"),
        _row(Says.SAVE_DONE, "successfully saved checkpoint "),
        _row(Says.STEPS_DONE, "[after training is done", _DATETIME),
        _row(Says.TESTED, " on test set | "),
        _row(Says.TESTED, "the end of training for test data | "),
        _row(Says.EXIT, "[exiting program at iteration", _DATETIME, Reason.CANCELLED),
        _row(Says.EXIT, "[exiting program after ", rf"\d{_DATETIME}", Reason.TIME_LIMIT),
        _row(Says.EXIT, "[exiting program after receiving", _DATETIME, Reason.PREEMPTED),
        *_NOTICES,
    ),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.SAVE, EVAL),
)

TORCHTITAN = TextFormat(
    "torchtitan output",
    _row(Says.STEP, "step: ", rf"(?:(?<=- step: )|(?<=-  step: )) *(?P<step>{_WHOLE}) +loss"),
    (
        _row(Says.START, "INFO - Starting job: "),
        _row(Says.TIME, ", total steps ", r"(?P<target>\d+)"),
        _row(Says.RESTORED, "Finished loading the checkpoint in ", f"(?P<seconds>{_NUMBER})"),
        _row(Says.BEGIN, "Training starts at step ", rf"(?P<next_step>{_WHOLE})"),
        _row(Says.SAVED, "Finished saving the checkpoint", rf"{_ANY}in (?P<seconds>{_NUMBER}) s"),
        _row(Says.SAVED, "Finished staging the checkpoint in ", f"(?P<seconds>{_NUMBER})"),
        _row(Says.SAVE_START, "checkpoint at last step"),
        _row(Says.SAVE_START, "Saving a model only checkpoint"),
        _row(Says.SAVE_END, "Sleeping 2 seconds for other ranks"),
        _row(Says.EVAL_START, "Running validation at step"),
        _row(Says.EVAL_END, "validate step: ", f" *(?P<after>{_WHOLE})"),
        _row(Says.SUCCESS, "INFO - Training completed"),
        *_NOTICES,
    ),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.SAVE, EVAL),
)

MAXTEXT = TextFormat(
    "MaxText output",
    _row(Says.STEP, "completed step: ", rf"(?P<step>{_WHOLE}), seconds: (?P<seconds>{_NUMBER})"),
    (
        _row(Says.START, "Config param steps: ", r"(?P<target>\d*)"),
        _row(Says.START, "System Information: Jax Version"),
        _row(
            Says.RESUME, "restoring from this run's directory ", rf"[a-z ]*step (?P<step>{_WHOLE})"
        ),
        _row(Says.RESTORED, "Finished load in ", f"(?P<seconds>{_NUMBER}) seconds"),
        _row(Says.BEGIN, "number parameters: "),
        _row(Says.SAVE_START, "to finish before starting checkpointing"),
        _row(Says.SAVE_END, "Started an asynchronous checkpoint save"),
        _row(Says.SAVE_END, "Saved a checkpoint at step"),
        _row(Says.EVAL_START, "Starting eval after train step"),
        _row(Says.EVAL_END, "Completed eval after train step"),
        _row(Says.STEPS_DONE, "Training stopped: Target loss"),
        # The last step's line is printed after it.
        _row(Says.NOTICE, "Training stopped: "),
        *_NOTICES,
    ),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.PROGRAM_STARTUP, Cause.SAVE, EVAL),
    first_step=0,
)

FORMATS = (MEGATRON, TORCHTITAN, MAXTEXT)

# What a log does not show if it has only steps.
ALL_BUT_STEPS = (Cause.DATA_LOADING_SYNC, Cause.SAVE, Cause.RESTORE, EVAL)


PATTERN_EXAMPLE = r"^(?P<time>\S+ \S+) .*step (?P<step>\d+)"


def pattern_format(text: str) -> TextFormat:
    """For a user's pattern, which is searched for in each line. Raises ValueError."""
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if missing := sorted({"time", "step"} - pattern.groupindex.keys()):
        raise ValueError(f"it has no group named {' or '.join(missing)}. Try '{PATTERN_EXAMPLE}'")
    unseen = (*ALL_BUT_STEPS, Cause.TRAINING_PREP, Cause.PROGRAM_STARTUP)
    return TextFormat("text, by --pattern", Row(Says.STEP, "", pattern), _NOTICES, unseen)
