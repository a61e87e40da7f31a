"""The names of the objects in the bucket.

    jobs/<job>.json                 a job's snapshot: snapshot.proto
    ledgers/<job>.pb                its ledger: ledger.proto
    events/<job>/<day>/             its archive: archive.proto. `replay` reads a copy of it.
    totals/day=<date>/<job>.jsonl   its hourly totals: totals.py
    allocations/day=<date>/all.gz   schedulers' records: archive.proto
    suites/<flavor>.json            a flavor's snapshot: suite.proto
    baselines/<flavor>.json         its baseline: ci/baseline.py
    health.json                     the pipeline's heartbeat: health.proto
    settings.json                   the flags of `up` and `run`: stored_settings.py
    rejects/<date>/                 what the pipeline could not use: rejects.py
    watchers/                       what `watch` has told: watch_memory.py
    removed/                        an empty object for each probe that was cleaned up
    repairs/<job>.pb                a recount on its way to the pipeline: stream.proto
    replaced/<time>/                what a recount replaced, and `rebuild --all`'s report.jsonl

The schemas are in protos/schemas/. Names are percent-encoded. In a folder that ignores case, names
that differ only in case share a file.
"""

import hashlib
import time
from calendar import timegm
from urllib.parse import quote, unquote

JOBS = "jobs/"
LEDGERS = "ledgers/"
SUITES = "suites/"
BASELINES = "baselines/"
REJECTS = "rejects/"
WATCHERS = "watchers/"
ARCHIVE = "events/"
TOTALS = "totals/"
ALLOCATIONS = "allocations/"
REPLACED = "replaced/"
REMOVED = "removed/"
REPAIRS = "repairs/"
HEALTH = "health.json"
SETTINGS = "settings.json"

# File systems allow 255 bytes a name, and 200 escaped characters can take 2,400.
_MAX_ESCAPED_CHARS = 200
_DIGEST_CHARS = 32


def job_snapshot(job: str) -> str:
    return f"{JOBS}{_escape(job)}.json"


def ledger(job: str) -> str:
    return f"{LEDGERS}{_escape(job)}.pb"


def repair(job: str) -> str:
    return f"{REPAIRS}{_escape(job)}.pb"


def archive_of(job: str) -> str:
    return f"{ARCHIVE}{_escape(job)}/"


def archived(job: str, until_seconds: float, data: bytes) -> str:
    """Sorts by time. The same events get the same name."""
    moment = time.strftime("%Y-%m-%d/%H%M%S", time.gmtime(until_seconds))
    return f"{archive_of(job)}{moment}-{_digest(data)}.gz"


def archived_until(name: str) -> float:
    """The time that `archived` was given, rounded down. Zero for any other name."""
    try:
        return timegm(time.strptime("/".join(name.split("/")[-2:])[:17], "%Y-%m-%d/%H%M%S"))
    except ValueError:
        return 0


def totals(job: str, seconds: float) -> str:
    return f"{TOTALS}day={day_of(seconds)}/{_escape(job)}.jsonl"


def allocations(day: str) -> str:
    return f"{ALLOCATIONS}day={day}/all.gz"


def day_of(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def day_in(folder: str) -> str:
    """Of one day's folder, such as that of its totals. It sorts as `day_of` does."""
    return folder.rstrip("/")[-len("2026-01-31") :]


def suite_snapshot(flavor: str) -> str:
    return f"{SUITES}{_escape(flavor)}.json"


def baseline(flavor: str) -> str:
    return f"{BASELINES}{_escape(flavor)}.json"


def watcher(webhook_fingerprint: str) -> str:
    return f"{WATCHERS}{webhook_fingerprint}.json"


def reject(payload: bytes, published_seconds: float) -> str:
    """Sorts by time. A message that is delivered twice gets the same name."""
    moment = time.strftime("%Y-%m-%d/%H%M%S", time.gmtime(published_seconds))
    return f"{REJECTS}{moment}-{_digest(payload)}.json"


def replaced(seconds: float) -> str:
    """Where a rebuild keeps what it replaces, under the names that it had."""
    moment = time.strftime("%Y-%m-%d-%H%M%S", time.gmtime(seconds))
    return f"{REPLACED}{moment}.{int(seconds % 1 * 1000):03}/"


def removed(job: str) -> str:
    """Says that a probe's job is gone for good, even if its messages are read again."""
    return f"{REMOVED}{_digest(job.encode())}"


def job_in(name: str) -> str | None:
    """Of a ledger or of an archive's folder. None if the job's name was cut."""
    escaped = name.removesuffix(".pb").split("/")[1]
    return None if "+" in escaped else unquote(escaped)


def _escape(name: str) -> str:
    """One path segment, different for each name. A long name cannot be read back from it."""
    raw = name.encode(errors="surrogatepass")
    escaped = quote(raw, safe="")
    if escaped.startswith("."):
        escaped = f"%2E{escaped[1:]}"
    if len(escaped) <= _MAX_ESCAPED_CHARS:
        return escaped
    # `quote` never leaves a plus sign, so this cannot equal a short name.
    return f"{escaped[: _MAX_ESCAPED_CHARS - _DIGEST_CHARS - 1]}+{_digest(raw)}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_CHARS]
