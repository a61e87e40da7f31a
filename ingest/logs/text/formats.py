"""What the lines of each trainer's output mean.

To add a format, write its `TextFormat` here and name it in `FORMATS`. No other source file changes.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from goodstream.common.causes import EVAL, Cause
from goodstream.common.reasons import Reason


class Kind(Enum):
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
    # The group `usual` matches if the loss is finite, and has the same text while the size of a
    # step stays the same. The rest of such a line is mostly left unread, which is much faster.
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
    # The trainer leaves in good order, for the rule's reason.
    EXIT = auto()
    # It may say that the process is to stop, and is read as an error even if steps follow.
    NOTICE = auto()
    # Its groups are figures of a step's size, under the names that step_sizes.py lists.
    SIZE = auto()


class Rule(NamedTuple):
    kind: Kind
    # Text that every such line has. Looking for it is far faster than a pattern.
    key: str
    # It must match where the key begins.
    pattern: re.Pattern[str]
    reason: Reason = Reason.UNKNOWN


class TextFormat(NamedTuple):
    name: str
    step: Rule
    others: tuple[Rule, ...]
    # Causes and custom events that such logs do not show, or do not always.
    unseen: tuple[str, ...]
    # In a step's line, the first match tells of the loss. It is finite unless `bad` has matched.
    loss: re.Pattern[str]
    # In a step's line too. The groups are as for SIZE, or `tokens`: a step's, as counted.
    sizes: tuple[re.Pattern[str], ...] = ()
    first_step: int = 1


def _rule(kind: Kind, key: str, then: str = "", reason: Reason = Reason.UNKNOWN) -> Rule:
    return Rule(kind, key, re.compile(re.escape(key) + then), reason)


def _loss(bad: str, finite: str) -> re.Pattern[str]:
    return re.compile(f"(?P<bad>{bad})|{finite}")


def _each(*patterns: str) -> tuple[re.Pattern[str], ...]:
    return tuple(map(re.compile, patterns))


# Bounded, so that a very long line takes no longer than many short ones.
_ANY = r".{0,500}?"
_WHOLE = r"\d{1,12}"
_NUMBER = r"\d{1,12}(?:\.\d+)?"
_DATETIME = r"[^]\n]{0,100}\] datetime: (?P<time>[^\n]{19,26})"
# `name ....: (min, max)`, or before 2022 `name: time`.
_TIMER = rf"(?: \.+)?: (?:\({_NUMBER}, )?(?P<ms>{_NUMBER})"
NOT_FINITE = r"-?(?i:nan|inf(?:inity)?)\b"
_NOTICES = (_rule(Kind.NOTICE, "CANCELLED AT "), _rule(Kind.NOTICE, "SIGTERM"))

MEGATRON = TextFormat(
    "Megatron-LM output",
    _rule(
        Kind.STEP,
        " iteration",
        rf"[ =] *(?P<step>{_WHOLE})/ *(?P<target>\d+) \|"
        # The first of the two is only faster.
        rf"(?:[^|\n]{{0,100}}+\| elapsed |{_ANY})time[ _]per[ _]iteration"
        rf"(?:(?: \(ms\): |_ms=)(?P<ms>{_NUMBER})| \(s\): (?P<seconds>{_NUMBER}))"
        r"(?:(?:[^|\n]{0,100}+\|){1,5}? global batch size: ++(?P<usual>\d++) \| lm loss: \d)?",
    ),
    (
        _rule(Kind.START, "using world size: "),
        _rule(Kind.SIZE, "using world size: ", f"(?P<chips>{_WHOLE})"),
        _rule(Kind.SIZE, " seq_length ..", rf"\.* (?P<length>{_WHOLE})"),
        _rule(Kind.SIZE, " decoder_seq_length ..", r"\.* (?P<varies>\d)"),
        _rule(Kind.SIZE, " variable_seq_lengths ..", r"\.* (?P<varies>True)"),
        _rule(Kind.LAUNCHED, "time to initialize megatron (seconds): ", f"(?P<seconds>{_NUMBER})"),
        _rule(Kind.LAUNCHED, "[before library-setup", _DATETIME),
        _rule(Kind.TIME, "[after megatron is initialized", _DATETIME),
        _rule(Kind.TIME, "[after model, optimizer, and learning rate", _DATETIME),
        _rule(
            Kind.RESUME,
            "successfully loaded checkpoint ",
            rf"{_ANY} at iteration +(?P<step>{_WHOLE})",
        ),
        _rule(Kind.RESTORED, " load-checkpoint", _TIMER),
        _rule(Kind.BEGIN, "[before the start of training step", _DATETIME),
        _rule(Kind.SAVED, " save-checkpoint", f"(?:-non-persistent)?{_TIMER}"),
        _rule(Kind.EVALUATED, " evaluate ..", rf"\.*{_TIMER}"),
        _rule(Kind.SAVING, "saving checkpoint at iteration"),
        _rule(Kind.SAVE_DONE, "successfully saved checkpoint "),
        _rule(Kind.STEPS_DONE, "[after training is done", _DATETIME),
        _rule(Kind.TESTED, " on test set | "),
        _rule(Kind.TESTED, "the end of training for test data | "),
        _rule(Kind.EXIT, "[exiting program at iteration", _DATETIME, Reason.CANCELLED),
        _rule(Kind.EXIT, "[exiting program after ", rf"\d{_DATETIME}", Reason.TIME_LIMIT),
        _rule(Kind.EXIT, "[exiting program after receiving", _DATETIME, Reason.PREEMPTED),
        *_NOTICES,
    ),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.SAVE, EVAL),
    # It leaves out a loss that is NaN, and that of a skipped step, which it counts if it was NaN.
    loss=_loss(
        bad=rf"loss: {NOT_FINITE}|nan iterations: +[1-9]"
        rf"|batch size: +\d+ \| loss scale{_ANY}skipped iterations: +0 ",
        finite=r"loss: -?\d|nan iterations: +0",
    ),
    # Megatron-DeepSpeed's "TFLOPs" include what is computed twice, so they give no MFU.
    sizes=_each(
        f"global batch size: +(?P<batch>{_WHOLE})",
        rf"\(TFLOP/s/GPU\): (?P<tflops>{_NUMBER})",
        "(?P<varies>curriculum seqlen)",
    ),
)

TORCHTITAN = TextFormat(
    "torchtitan output",
    _rule(
        Kind.STEP,
        "step: ",
        rf"(?:(?<=- step: )|(?<=-  step: )) *(?P<step>{_WHOLE}) +loss"
        rf"(?:: +(?:-{_NUMBER} +grad_norm: +)?\d(?P<usual>))?",
    ),
    (
        _rule(Kind.START, "INFO - torchtitan version: "),
        _rule(Kind.START, "INFO - Starting job: "),
        _rule(Kind.SIZE, "-D device mesh with [", r"[^]\n]{0,200}\], \[(?P<mesh>[\d, ]{0,100})\]"),
        # Experts are spread over the other dimensions' devices.
        _rule(Kind.SIZE, "device mesh with parallelism: ", r"(?P<mesh>pp=.{0,100}? tp=\d{1,9})"),
        _rule(Kind.SIZE, " capacity: ", r"(?P<chip>.{1,100}?) with \d"),
        _rule(Kind.SIZE, "Peak FLOPS used for computing MFU: ", r"(?P<peak>[\d.e+]{1,20})"),
        _rule(Kind.SIZE, "Peak flops undefined for", "(?P<guessed_peak>)"),
        _rule(
            Kind.SIZE,
            ", global batch size ",
            rf"(?P<batch>{_WHOLE}),{_ANY} sequence length (?P<length>{_WHOLE})",
        ),
        _rule(Kind.SIZE, " tokens per DP rank, ", f"(?P<step_tokens>{_WHOLE}) tokens per train"),
        _rule(Kind.TIME, ", total steps ", r"(?P<target>\d+)"),
        _rule(Kind.RESTORED, "Finished loading the checkpoint in ", f"(?P<seconds>{_NUMBER})"),
        _rule(Kind.BEGIN, "Training starts at step ", rf"(?P<next_step>{_WHOLE})"),
        _rule(Kind.SAVED, "Finished saving the checkpoint", rf"{_ANY}in (?P<seconds>{_NUMBER}) s"),
        _rule(Kind.SAVED, "Finished staging the checkpoint in ", f"(?P<seconds>{_NUMBER})"),
        _rule(Kind.SAVE_START, "checkpoint at last step"),
        _rule(Kind.SAVE_START, "Saving a model only checkpoint"),
        _rule(Kind.SAVE_END, "Sleeping 2 seconds for other ranks"),
        _rule(Kind.EVAL_START, "Running validation at step"),
        _rule(Kind.EVAL_END, "validate step: ", f" *(?P<after>{_WHOLE})"),
        _rule(Kind.SUCCESS, "INFO - Training completed"),
        *_NOTICES,
    ),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.SAVE, EVAL),
    # A pipeline's earlier stages have no loss, and print a negative whole number in its place.
    loss=_loss(
        bad=rf"loss: +(?:{NOT_FINITE}|-\d+\.0+ +grad_norm: +nan)",
        finite=r"loss: +(?:\d|-\d+\.0*[1-9])|grad_norm: +\d",
    ),
    sizes=_each(rf"tps: (?P<tps>[\d,]{{1,16}}) +tflops: (?P<tflops>[\d,]{{0,8}}{_NUMBER})"),
)

MAXTEXT = TextFormat(
    "MaxText output",
    _rule(
        Kind.STEP,
        "completed step: ",
        rf"(?P<step>{_WHOLE}), seconds: (?P<seconds>{_NUMBER})"
        r"(?:(?:, live slice count: \d++)?+(?P<usual>, TFLOP|)(?:[^,\n]{0,100}+,){1,6}? loss: \d)?",
    ),
    (
        _rule(Kind.START, "Config param steps: ", r"(?P<target>\d*)"),
        _rule(Kind.START, "System Information: Jax Version"),
        # Each follows the line "Jax Backend: PJRT C API".
        _rule(Kind.SIZE, "TFRT ", r"(?P<chip>TPU\w{0,3}(?: v\w{1,3})?(?: lite)?)"),
        _rule(Kind.SIZE, "PJRT C API", r"\s{1,2}.{0,200}?(?P<gpu>cuda|rocm) \d"),
        _rule(Kind.SIZE, "Num_devices: ", f"(?P<devices>{_WHOLE})"),
        _rule(
            Kind.RESUME, "restoring from this run's directory ", rf"[a-z ]*step (?P<step>{_WHOLE})"
        ),
        _rule(Kind.RESTORED, "Finished load in ", f"(?P<seconds>{_NUMBER}) seconds"),
        _rule(Kind.BEGIN, "number parameters: "),
        _rule(Kind.SAVE_START, "to finish before starting checkpointing"),
        _rule(Kind.SAVE_END, "Started an asynchronous checkpoint save"),
        _rule(Kind.SAVE_END, "Saved a checkpoint at step"),
        _rule(Kind.EVAL_START, "Starting eval after train step"),
        _rule(Kind.EVAL_END, "Completed eval after train step"),
        _rule(Kind.STEPS_DONE, "Training stopped: Target loss"),
        # The last step's line is printed after it.
        _rule(Kind.NOTICE, "Training stopped: "),
        _rule(Kind.NOTICE, " due to preemption"),
        *_NOTICES,
    ),
    unseen=(Cause.DATA_LOADING_SYNC, Cause.PROGRAM_STARTUP, Cause.SAVE, EVAL),
    loss=_loss(bad=f" loss: {NOT_FINITE}", finite=r" loss: -?\d"),
    sizes=_each(f"TFLOP/s/device: (?P<tflops>{_NUMBER}), Tokens/s/device: (?P<tps>{_NUMBER})"),
    first_step=0,
)

FORMATS = (MEGATRON, TORCHTITAN, MAXTEXT)

# What a log does not show if it has only steps.
ALL_BUT_STEPS = (Cause.DATA_LOADING_SYNC, Cause.SAVE, Cause.RESTORE, EVAL)

# A name and its value in any text: `loss: 2`, `loss=2`, `loss 2` or `"loss": "2"`.
_IS = r"""["']?[:= ] {0,20}["']?"""
_ANY_LOSS = re.compile(
    r"[Ll]oss(?:(?<![\w/-]....)|(?<=[Tt]rain[_/]....))(?<![Vv]al ....)(?<![Vv]alid ....)"
    rf"(?<![Vv]alidation ....)(?<![Tt]est ....){_IS}(?:(?P<bad>{NOT_FINITE})|-?\d)"
)
# fairseq's tokens and samples in a step, as means since its last line.
_ANY_SIZES = _each(
    rf"""wpb{_IS}(?P<tokens>{_NUMBER}(?:e\+0\d)?)(?:"?, "?bsz{_IS}(?P<batch>{_WHOLE})(?![\d.]))?"""
)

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
    step = Rule(Kind.STEP, "", pattern)
    return TextFormat("text, by --pattern", step, _NOTICES, unseen, _ANY_LOSS, _ANY_SIZES)
