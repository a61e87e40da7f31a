"""The versions of the stored formats.

Later releases read every earlier version. Adding a field keeps the version, and any other change
raises it. tests/formats/ has files of each version, which stand for what is in users' buckets:
never regenerate them, and give a new version a new folder.

A command that meets a newer version says so. The pipeline rejects newer events, leaves a newer
ledger or baseline alone, and fails on newer Beam state until it is updated again.
"""

ARCHIVE_VERSION = 1
BASELINE_VERSION = 1
HEALTH_VERSION = 1
LEDGER_VERSION = 2
SNAPSHOT_VERSION = 1
SUITE_SNAPSHOT_VERSION = 1
TOTALS_VERSION = 1
ALLOCATIONS_VERSION = 1
# What the pipeline's transforms keep in Beam's state.
STATE_VERSION = 1


class NewerVersionError(ValueError):
    """A later release wrote the object, so it is not damaged, and must be left alone."""


def require_version(what: str, found: object, newest: int) -> None:
    """Raises ValueError unless this goodstream can read that version."""
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"{what} has no format version, so goodstream did not write it")
    if found > newest:
        raise NewerVersionError(
            f"{what} has format version {found}, and this goodstream reads up to {newest}: "
            "upgrade goodstream"
        )
