"""What the names of a log and of its folders say."""

import re
from collections.abc import Collection
from itertools import pairwise, takewhile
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
_WANDB_RUN = re.compile(r"(?:offline-|dry)?run-\d{8}_\d{6}-([\w.-]+)|latest-run")
# Slurm's ids, dates, and what Hugging Face, W&B and Keras make. Given by name, one names a job.
_PART_OF_A_JOB = re.compile(
    rf"\d[\d_.:T-]*|[A-Z][a-z]{{2}}\d\d_\d\d-\d\d-\d\d.*|{_WANDB_RUN.pattern}"
    r"|files|train|val|validation|eval|test"
)
# Checkpoints, data and pictures. Some of these begin with megabytes of text.
_SUFFIXES_OF_DATA = frozenset(
    {".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".distcp", ".gguf", ".onnx", ".h5", ".msgpack"}
    | {".npy", ".npz", ".pkl", ".arrow", ".parquet", ".png", ".jpg", ".mp4"}
)
# Orbax names a checkpoint's other files by hashes and numbers.
_MARK_OF_A_CHECKPOINT = "_CHECKPOINT_METADATA"
# How the name of a folder of evaluations ends.
_EVALUATION = re.compile(r"(?:^|(?<=_))(?:val|valid|validation|eval|test)$")
_WANDBS_OWN_LOG = re.compile(r"debug(?:-internal|-core|-cli\..*)?\.log")
_DIGITS = re.compile(r"\d+")
# What differs between the names of an attempt's standard output and its standard error.
_STREAM_WORDS = re.compile(
    r"(?<![a-z])(?:std)?(?:out|err)(?:put|or)?s?(?![a-z])"
    r"|\.(?:gz|bz2|xz|zst|log|txt)\b|\.[oe](?=\d)|[._-]"
)


def folder_of(path: Path, top: Path) -> Folder:
    """`top` is the folder that was asked for."""
    below = path.parent.relative_to(top).parts
    top = top.resolve()
    names = [*top.parts[1:], *(name for name in below if not _PART_OF_A_JOB.fullmatch(name))]
    # MaxText writes to `NAME/tensorboard/NAME`.
    names = ["", *(name for name in names if not _OF_ANY_JOB.fullmatch(name))]
    return tuple(name for before, name in pairwise(names) if name != before) or (top.name,)


def wandb_run_of(path: Path) -> Path | None:
    """The folder of the W&B run that has the file."""
    named = (each for each in path.absolute().parents if _WANDB_RUN.fullmatch(each.name))
    return next((e for e in named if e.parent.name == "wandb" or (e / "files").is_dir()), None)


def wandb_id_in(run: Path) -> str:
    match = _WANDB_RUN.fullmatch(run.resolve().name)
    return (match and match[1]) or run.name


def above_wandb_run(folder: Folder) -> Folder:
    return tuple(takewhile(lambda name: not _WANDB_RUN.fullmatch(name), folder))


def no_logs_among(paths: Collection[Path]) -> set[Path]:
    """Those that need not be opened, since their names show it."""
    checkpoints = {path.parent for path in paths if path.name == _MARK_OF_A_CHECKPOINT}
    return {
        path
        for path in paths
        if path.suffix in _SUFFIXES_OF_DATA
        or (checkpoints and not checkpoints.isdisjoint(path.parents))
        or (path.name.startswith("events.out.") and _is_beside_training(path.parent))
        or (_WANDBS_OWN_LOG.fullmatch(path.name) and _is_wandbs(path))
    }


def _is_beside_training(folder: Path) -> bool:
    """As Keras's `validation` is beside `train`, with the same scalars."""
    name = _EVALUATION.sub("train", folder.name)
    return name != folder.name and folder.with_name(name).is_dir()


def _is_wandbs(path: Path) -> bool:
    return path.absolute().parent.name == "wandb" or (
        path.parent.name == "logs" and bool(wandb_run_of(path))
    )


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
