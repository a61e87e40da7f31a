"""What the names of trainers' scalars mean. They are the same in TensorBoard and in W&B."""

import re
from functools import lru_cache

# Hugging Face's. It logs a loss of 0 for steps whose losses were all NaN, and then the norm.
HUGGING_FACE_LOSS, GRAD_NORM = "train/loss", "train/grad_norm"
TOKENS_SO_FAR = "train/num_input_tokens_seen"
# It writes these as an evaluation ends, and as training does.
EVAL_SECONDS, TRAINING_SECONDS = "eval/runtime", "train/train_runtime"
# If it counts tokens, newer versions write the second with every loss. This still comes only last.
MEAN_LOSS = "train/train_loss"
# Lightning adds this to all that it logs with the training step, validations included.
LIGHTNING_EPOCH = "epoch"
# Megatron's.
BATCH_SIZE, TFLOPS, STEP_SECONDS = "batch-size", "throughput", "iteration-time"
# verl's. They come with the step that they followed.
TEST_SECONDS, SAVE_SECONDS = "timing_s/testing", "timing_s/save_checkpoint"
LENGTHS = frozenset({TEST_SECONDS, SAVE_SECONDS})

# Those of evaluations, and the curves of goodput that we and ml-goodput-measurement export.
_OF_OTHERS = re.compile(
    r"(?i)(?<!retri)eval|\bval(?:id|_|\b)|\btest|_hparams_|^(?:goodput|badput|step_deviation)\b"
)
# Their step is not that of training.
_OF_NO_STEP = re.compile(r" vs |hp_metric")
# They may be written only once an epoch, and as it begins.
_LAST_RESORT = re.compile(r"(?i)epoch|(?<![a-z])lr(?![a-z])|learning.?rate")
# A part of the loss, or another metric, may well be NaN.
_LOSS = re.compile(
    r"(?i)(?:.{0,100}/)?(?:(?:train|training|total|lm|global_avg|pg)[ _-])?"
    r"loss(?:_step|/train|/total)?"
)


@lru_cache(maxsize=4_096)
def is_of_others(tag: str) -> bool:
    return _OF_OTHERS.search(tag) is not None


def may_count_steps(tag: str) -> bool:
    return not _OF_NO_STEP.search(tag)


def is_last_resort(tag: str) -> bool:
    return _LAST_RESORT.search(tag) is not None


@lru_cache(maxsize=4_096)
def is_loss(tag: str) -> bool:
    return bool(_LOSS.fullmatch(tag)) and not (is_of_others(tag) or is_last_resort(tag))


def is_eval_seconds(tag: str) -> bool:
    """With several sets of data, Hugging Face writes `eval/NAME_runtime` for each."""
    return tag.endswith(("/runtime", "_runtime")) and tag.startswith("eval/")
