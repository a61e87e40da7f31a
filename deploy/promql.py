"""The sink's metrics as PromQL sees them."""

import json
import re

from goodstream.results.metrics import METRICS, RESOURCE_TYPE


def series(metric: str, *matchers: str, **labels: str | tuple[str, ...]) -> str:
    """A selector for a key of METRICS. A tuple of plain words matches any of them."""
    domain, _, path = METRICS[metric].type.partition("/")
    name = ":".join(re.sub(r"\W", "_", part) for part in (domain, path))
    terms = [
        f"{key}={json.dumps(value)}" if isinstance(value, str) else f'{key}=~"{"|".join(value)}"'
        for key, value in {"monitored_resource": RESOURCE_TYPE, **labels}.items()
    ]
    return f"{name}{{{', '.join([*terms, *matchers])}}}"
