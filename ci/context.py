"""Which CI run this process belongs to."""

import json
from collections.abc import Mapping
from pathlib import Path

from goodstream.ci.gate.policy import BRANCH_PUSH, Policy
from goodstream.common.text import to_text
from goodstream.protos.events_pb2 import EventBatch


def run_context(
    environment: Mapping[str, str], policy: Policy, now: float, run_time: float | None = None
) -> EventBatch.CiShard:
    """The fields that all of the run's events share, from GitHub Actions' variables.

    Elsewhere the run's time, in seconds, identifies it.
    """
    run_micros = round((now if run_time is None else run_time) * 1e6)
    context = EventBatch.CiShard(
        run_id=f"at-{run_micros}",
        run_micros=run_micros,
        read_micros=round(now * 1e6),
        attempt=1,
        enters_baseline=True,
    )
    if environment.get("GITHUB_ACTIONS") == "true":
        attempt = environment.get("GITHUB_RUN_ATTEMPT") or "1"
        if not (attempt.isdecimal() and len(attempt) <= 4):
            raise ValueError(f"GITHUB_RUN_ATTEMPT must be a number below 10000, not {attempt!r}")
        context.attempt = int(attempt)
        context.run_id = environment.get("GITHUB_RUN_ID") or context.run_id
        context.commit = environment.get("GITHUB_SHA", "")
        # Never empty, which would mean outside GitHub Actions.
        context.github_event = environment.get("GITHUB_EVENT_NAME") or "unknown"
        context.github_ref = environment.get("GITHUB_REF", "")
        # The ref alone is not enough: `pull_request_target` runs report the default branch too.
        is_on_main = _is_main(context.github_ref, environment, policy)
        context.enters_baseline = is_on_main and context.github_event in policy.baseline_events
    return context


def only_warns(context: EventBatch.CiShard, environment: Mapping[str, str], policy: Policy) -> bool:
    events = {context.github_event}
    is_to_branch = context.github_event == "push" and context.github_ref.startswith("refs/heads/")
    if is_to_branch and not _is_main(context.github_ref, environment, policy):
        events.add(BRANCH_PUSH)
    return events.isdisjoint(["", *policy.failing_events])


def _is_main(ref: str, environment: Mapping[str, str], policy: Policy) -> bool:
    branches = [policy.baseline_branch] if policy.baseline_branch else _defaults(environment)
    return ref in [f"refs/heads/{branch}" for branch in branches]


def _defaults(environment: Mapping[str, str]) -> list[str]:
    """The repository's default branch, or the usual names if the event does not give it."""
    try:
        event = json.loads(to_text(Path(environment["GITHUB_EVENT_PATH"]).read_bytes()))
        return [event["repository"]["default_branch"]]
    except (KeyError, TypeError, OSError, ValueError, RecursionError):
        return ["main", "master"]
