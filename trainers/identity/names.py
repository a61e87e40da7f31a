"""The name of a job that nobody has named.

It stands for a path: the trainer's output folder, or else its script. So unrelated projects
differ, while the ranks and restarts of one agree. Of that path, it shows the last two parts.
"""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from goodstream.common.formatting import as_name

_HASH_CHARS = 6
_MAX_PART_CHARS = 60
_MAX_SCRIPT_BYTES = 2**20
# A folder in one of these has a person's name.
_HOMES = ("home", "Users")


def of_path(path: str, ending: str = "") -> str:
    """`/data/vision/outputs` is `vision-outputs-` and six digits. `ending` is one more part."""
    whole = Path(path if "://" in path else _real_path(path), ending)
    parts = [whole.name] if whole.parent.parent.name in _HOMES else [whole.parent.name, whole.name]
    # An array's tasks mostly run side by side, as a sweep.
    task = os.environ.get("SLURM_ARRAY_TASK_ID", "")
    digest = hashlib.sha256(os.fsencode(f"{whole}\0{task}" if task else whole)).hexdigest()[
        :_HASH_CHARS
    ]
    return "-".join([*filter(None, (as_name(each)[:_MAX_PART_CHARS] for each in parts)), digest])


def run_name_in(command: Sequence[str]) -> str:
    return as_name(_argument(command, "run_name"))


def of_command(command: Sequence[str]) -> str:
    """The name that its trainer is likely to give, so that a failed import gets it too."""
    scripts = (word for word in command if word.endswith((".py", ".sh")))
    script = next(filter(os.path.isfile, scripts), "")
    source = _source_of(script)
    if name := run_name_in(command) or as_name(_literal(source, "run_name")):
        return name
    if folder := _argument(command, "output_dir") or _literal(source, "output_dir"):
        return of_path(folder)
    if script:
        return of_path(str(Path(script).parent), Path(script).stem)
    modules = [module for flag, module in pairwise(command) if flag == "-m"]
    return of_path(".", [*modules, Path(command[0]).name][0])


@cache
def of_this_program() -> str:
    """As `of_command`, also in a process that `multiprocessing` has spawned."""
    main = sys.modules.get("__main__")
    if spec := getattr(main, "__spec__", None):
        return of_command(["-m", spec.name.removesuffix(".__main__"), *sys.argv[1:]])
    return of_command([getattr(main, "__file__", sys.executable), *sys.argv[1:]])


def _argument(command: Sequence[str], name: str) -> str:
    """MaxText has `run_name=r`, and Hugging Face `--run_name r`. The last one counts."""
    spellings = (name, name.replace("_", "-"))
    pairs = [word.removeprefix("--").partition("=")[::2] for word in command]
    pairs += [(flag[2:], value) for flag, value in pairwise(command) if flag.startswith("--")]
    return next((value for key, value in reversed(pairs) if key in spellings and value), "")


def _literal(source: str, name: str) -> str:
    """The text that the source gives as that keyword argument, unless it also gives another value.

    It is not parsed, since a syntax error may be why the script fails.
    """
    found = re.findall(rf"""[(,]\s*{name}\s*=\s*(?:(["'])([^"'\\\n]*)\1\s*[,)])?""", source)
    # That is `runpy`'s `run_name`.
    values = {text for _, text in found} - {"__main__"}
    return str(values.pop()) if len(values) == 1 else ""


def _source_of(script: str) -> str:
    try:
        with Path(script).open(errors="replace") as file:
            return re.sub(r"(?m)(?:^|\s)#.*", "", file.read(_MAX_SCRIPT_BYTES))
    except OSError:
        return ""


def _real_path(path: str) -> str:
    try:
        return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
    except OSError:  # The working folder has been deleted.
        return path
