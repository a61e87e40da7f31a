"""What the names of a log and of its folders say."""

import re
from itertools import pairwise
from pathlib import Path

# The names on the way to a job's folder, without those that any job's folders may have.
Folder = tuple[str, ...]

_CONTENTS = (
    r"log(?:s|dir|ging)?|outs?|outputs?|results?|runs|tb|tensorboard|summaries|events|wandb"
    r"|lightning|trainer|slurm|stdout|stderr|err|checkpoints?|ckpts?|dir|tmp"
)
_NUMBERED = (
    r"attempt|restart|retry|try|version|checkpoint|slurm|(?:local[-_])?rank|node|worker|host"
)
# As `outputs`, `tb_logs` and `attempt-2` are.
_OF_ANY_JOB = re.compile(
    rf"(?:{_CONTENTS})(?:[-_](?:{_CONTENTS}))*|(?:{_NUMBERED})[-_]?\d+", re.IGNORECASE
)
# Slurm's ids, dates, and what Hugging Face, W&B and Keras make. Given by name, one names a job.
_PART_OF_A_JOB = re.compile(
    r"\d[\d_.:T-]*|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*|(?:offline-)?run-\d{8}_\d{6}-\w+"
    r"|files|train|val|validation|eval|test"
)
_DIGITS = re.compile(r"\d+")
# What differs between the names of an attempt's standard output and its standard error.
_STREAM_WORDS = re.compile(
    r"(?<![a-z])(?:std)?(?:out|err)(?:put|or)?s?(?![a-z])|\.(?:gz|log|txt)\b|\.[oe](?=\d)|[._-]"
)


def folder_of(path: Path, top: Path) -> Folder:
    """`top` is the folder that was asked for."""
    below = path.parent.relative_to(top).parts
    top = top.resolve()
    names = [*top.parts[1:], *(name for name in below if not _PART_OF_A_JOB.fullmatch(name))]
    # MaxText writes to `NAME/tensorboard/NAME`.
    names = ["", *(name for name in names if not _OF_ANY_JOB.fullmatch(name))]
    return tuple(name for before, name in pairwise(names) if name != before) or (top.name,)


def slurm_id_in(path: Path) -> str:
    """Of a log that has the name which `sbatch` gives by default. Otherwise empty."""
    match = re.match(r"slurm-(\d{1,10}(?:_\d{1,10})?)\.", path.name)
    return match[1] if match else ""


def is_within(folder: Folder, other: Folder) -> bool:
    return folder[: len(other)] == other


def without_stream(name: str) -> str:
    """The same for `7.out` and `7.err`."""
    return _STREAM_WORDS.sub("", name.lower())


def stem(path: Path) -> str:
    """What the names of one job's attempts have in common."""
    return _DIGITS.sub("", without_stream(path.name))
