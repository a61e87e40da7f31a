"""What workers install: the code that is running here, and what it needs beside Beam.

`--setup_file` would need a checkout. The imported modules are there after any kind of install.
"""

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from goodstream import protos

_ONLY_FOR_THE_TERMINAL = (
    "google-cloud-monitoring-dashboards",
    "jinja2",
    "prometheus-client",
    "rich",
    "typer",
)
_BEAM = "apache-beam"


def write_wheel(folder: Path) -> Path:
    """A wheel installs with no build tools, which a worker would have to download."""
    version = metadata.version("goodstream")
    info = f"goodstream-{version}.dist-info"
    files = dict(_modules())
    files[f"{info}/METADATA"] = _lines(
        "Metadata-Version: 2.1",
        "Name: goodstream",
        f"Version: {version}",
        *(f"Requires-Dist: {each.name}{each.specifier}" for each in _direct_requirements()),
    )
    files[f"{info}/WHEEL"] = _lines(
        "Wheel-Version: 1.0", "Generator: goodstream", "Root-Is-Purelib: true", "Tag: py3-none-any"
    )
    files[f"{info}/RECORD"] = _lines(
        *(f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()),
        f"{info}/RECORD,,",
    )
    path = folder / f"goodstream-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def pinned_requirements() -> list[str]:
    """At the versions installed here.

    Beam's image keeps its own versions of what Beam needs, as those were tested together.
    """
    direct = _direct_requirements()
    in_image = _closure(each for each in direct if canonicalize_name(each.name) == _BEAM)
    return [f"{name}=={metadata.version(name)}" for name in sorted(_closure(direct) - in_image)]


def _modules() -> Iterator[tuple[str, bytes]]:
    """Every folder of goodstream, in a checkout or an installation, so that none can be missed."""
    root = Path(protos.__path__[0]).parent
    for marker in sorted(root.glob("*/py.typed")):
        for path in sorted(marker.parent.rglob("*.py")):
            yield f"goodstream/{path.relative_to(root).as_posix()}", path.read_bytes()


def _direct_requirements() -> list[Requirement]:
    every = _requirements("goodstream", "pipeline")
    return [each for each in every if each.name not in _ONLY_FOR_THE_TERMINAL]


def _requirements(name: str, extra: str) -> list[Requirement]:
    every = map(Requirement, metadata.requires(name) or [])
    return [each for each in every if not each.marker or each.marker.evaluate({"extra": extra})]


def _closure(requirements: Iterable[Requirement]) -> set[str]:
    waiting = list(requirements)
    seen: set[tuple[str, str]] = set()
    while waiting:
        requirement = waiting.pop()
        for extra in requirement.extras or {""}:
            if (key := (canonicalize_name(requirement.name), extra)) not in seen:
                seen.add(key)
                waiting += _requirements(*key)
    return {name for name, _ in seen}


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
