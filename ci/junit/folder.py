"""A folder of JUnit files, sorted into flavors and shards."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from goodstream.ci.junit.report import JUnitFile, NotJUnitError, read_junit_file, shorten
from goodstream.ci.shard import check_flavor
from goodstream.protos.limits import MAX_NAME_CHARS

_MAXTEXT_NAME = re.compile(r"test-results-(?P<flavor>.+)-(?P<shard>[^-]+)\.xml", re.IGNORECASE)


@dataclass(frozen=True)
class JUnitFolder:
    # By flavor, then by shard. None stands for a corrupt file.
    flavors: dict[str, dict[str, JUnitFile | None]]
    # A line for each file that is corrupt or has no flavor.
    problems: list[str]
    # XML of other kinds.
    ignored: list[Path]


def read_junit_folder(location: Path, flavor: str | None = None) -> JUnitFolder:
    """Reads one file, or every `.xml` file under a folder. Each file is one shard.

    `flavor` is for files that are not named `test-results-<flavor>-<shard>.xml`.

    Raises:
        ValueError: the location does not exist, or `flavor` is not a valid name.
    """
    if flavor is not None:
        check_flavor(flavor)
    flavors: dict[str, dict[str, JUnitFile | None]] = defaultdict(dict)
    paths: dict[tuple[str, str], Path] = {}
    problems, ignored = [], []
    for path, relative_name in _xml_files(location):
        named = _flavor_and_shard(path, flavor)
        file = None
        try:
            file = read_junit_file(path)
        except ValueError as error:
            if isinstance(error, NotJUnitError) and not named:
                ignored.append(path)
                continue
            problems.append(f"{str(path)!r} is corrupt: {error}")
        try:
            its_flavor, shard = named or (_given(flavor), relative_name)
            check_flavor(its_flavor)
        except ValueError as error:
            problems.append(f"{str(path)!r}: {error}")
            continue
        shard = shorten(os.fsencode(shard).decode(errors="backslashreplace"), MAX_NAME_CHARS)
        if (first := paths.setdefault((its_flavor, shard), path)) != path:
            problems.append(f"{str(first)!r} and {str(path)!r} are the same shard; remove one")
            file = None
        flavors[its_flavor][shard] = file
    return JUnitFolder(dict(sorted(flavors.items())), problems, ignored)


def _xml_files(location: Path) -> list[tuple[Path, str]]:
    """Hidden files are left out: macOS puts a `._NAME` beside each file that it archives."""
    try:
        if location.is_file():
            return [(location, location.name)]
        # Unlike rglob, this says why a folder cannot be listed.
        next(location.iterdir(), None)
        found = [(path, path.relative_to(location)) for path in location.rglob("*.[xX][mM][lL]")]
    except OSError as error:
        raise ValueError(f"cannot read {str(location)!r}: {error.strerror}") from None
    return [
        (path, relative.as_posix())
        for path, relative in sorted(found)
        if not path.is_dir() and not any(part.startswith(".") for part in relative.parts)
    ]


def _flavor_and_shard(path: Path, given_flavor: str | None) -> tuple[str, str] | None:
    match = _MAXTEXT_NAME.fullmatch(path.name)
    # `test-results-tpu-unit.xml` fits the pattern too, so only a number outweighs a given flavor.
    if match and (given_flavor is None or match["shard"].isdigit()):
        return match["flavor"], match["shard"]
    return None


def _given(flavor: str | None) -> str:
    if flavor is None:
        raise ValueError("name it test-results-<flavor>-<shard>.xml, or pass --flavor")
    return flavor
