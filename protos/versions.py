"""The versions of the stored formats. See docs/service/formats.md."""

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
