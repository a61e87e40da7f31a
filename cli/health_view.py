"""The pipeline's own health, in words."""

from collections.abc import Iterator

from rich.text import Text

from goodstream.cli.text import literal
from goodstream.protos.formatting import format_time
from goodstream.protos.health_pb2 import Health
from goodstream.results.health import freshness, is_stale
from goodstream.transport import layout

_REJECTS_SHOWN = 5


def health_lines(health: Health, location: str, now_seconds: float) -> Iterator[Text]:
    yield Text(freshness(health, now_seconds), "red" if is_stale(health, now_seconds) else "")
    if not health.rejects:
        yield Text("Rejects: none.")
        return
    shown = health.newest_rejects[-_REJECTS_SHOWN:]
    which = f" The newest {len(shown)}:" if health.rejects > len(shown) else ""
    yield Text(f"Rejects: {health.rejects:,}.{which}", "yellow")
    for reject in reversed(shown):
        yield literal(f"  {format_time(reject.time)} UTC  {reject.cause}")
    yield literal(f"Payloads are in {location.rstrip('/')}/{layout.REJECTS}.")
