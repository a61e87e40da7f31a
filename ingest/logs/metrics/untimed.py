"""The files of a run that have no times of steps, and where those are instead."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.path_names import is_within, wandb_run_of

_OF_HUGGING_FACE = {"trainer_state.json", "all_results.json", "train_results.json"}
_OF_WANDB = {"wandb-summary.json", "wandb-metadata.json"}
# In a run's folder.
_WITH_TIMES = (
    *("running_log.txt", "*.wandb", "wandb-history.jsonl", "runs", "events.out.tfevents.*"),
    *("wandb", "trainer_log.jsonl"),
)


def is_untimed(path: Path) -> bool:
    return path.name in _OF_HUGGING_FACE or path.name in _OF_WANDB


def runs_without_times(
    files: Collection[LogFile], with_steps: Sequence[LogFile]
) -> Iterator[tuple[Path, str]]:
    """One such file of each run that has no steps in another, with what to do about it."""
    runs = {_run_of(file.path): file for file in files if is_untimed(file.path)}
    given = _with_folders([file.path for file in files]) if runs else set()
    read = _with_folders([file.path for file in with_steps]) if runs else set()
    for run, file in runs.items():
        if run.absolute() in read or (not wandb_run_of(file.path) and _is_near(file, with_steps)):
            continue
        others = (each for name in _WITH_TIMES for each in sorted(run.glob(name)))
        if other := next((each for each in others if each.absolute() not in given), None):
            yield file.path, f"they are in {other}"
        elif file.path.name in _OF_WANDB:
            yield (
                file.path,
                "W&B keeps them in the run's .wandb file, which is missing or has no steps; "
                "the rows of its scan_history() will do too, saved as JSON lines",
            )
        else:
            yield file.path, "to get them, set report_to='tensorboard' or use `goodstream exec`"


def _run_of(path: Path) -> Path:
    folder = path.parent
    is_part = folder.name.startswith("checkpoint-") or folder.name == "files"
    return folder.parent if is_part else folder


def _with_folders(paths: Sequence[Path]) -> set[Path]:
    return {each for path in map(Path.absolute, paths) for each in (path, *path.parents)}


def _is_near(file: LogFile, others: Sequence[LogFile]) -> bool:
    """A trainer's output is often kept above the folder of its checkpoints."""
    return any(is_within(file.folder, other.folder) for other in others)
