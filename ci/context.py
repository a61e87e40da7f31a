"""Which CI run this process belongs to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from goodstream.ci.gate.policy import BRANCH_PUSH, Policy


@dataclass(frozen=True)
class RunContext:
    """Times are microseconds since the Unix epoch. The fields are those of `CiShard`."""

    run_id: str
    run_micros: int
    read_micros: int
    attempt: int = 1
    commit: str = ""
    github_event: str = ""
    github_ref: str = ""
    enters_baseline: bool = True

    @classmethod
    def detect(
        cls,
        environment: Mapping[str, str],
        now: float,
        run_time: float | None = None,
        policy: Policy | None = None,
    ) -> "RunContext":
        """From GitHub Actions' variables. Elsewhere the run's time, in seconds, identifies it."""
        read_micros = round(now * 1e6)
        run_micros = read_micros if run_time is None else round(run_time * 1e6)
        id_by_time = f"at-{run_micros}"
        if environment.get("GITHUB_ACTIONS") != "true":
            return cls(id_by_time, run_micros, read_micros)
        attempt = environment.get("GITHUB_RUN_ATTEMPT") or "1"
        if not (attempt.isdecimal() and len(attempt) <= 4):
            raise ValueError(f"GITHUB_RUN_ATTEMPT must be a number below 10000, not {attempt!r}")
        policy = policy or Policy()
        # Never empty, which would mean outside GitHub Actions.
        event = environment.get("GITHUB_EVENT_NAME") or "unknown"
        ref = environment.get("GITHUB_REF", "")
        return cls(
            run_id=environment.get("GITHUB_RUN_ID") or id_by_time,
            run_micros=run_micros,
            read_micros=read_micros,
            attempt=int(attempt),
            commit=environment.get("GITHUB_SHA", ""),
            github_event=event,
            github_ref=ref,
            # The ref alone is not enough: `pull_request_target` runs report the default branch too.
            enters_baseline=event in policy.baseline_events and _is_main(ref, environment, policy),
        )

    @property
    def has_landed(self) -> bool:
        """Whether the run is known to be main's. Outside GitHub Actions it may be a change's."""
        return self.enters_baseline and bool(self.github_event)

    def only_warns(self, environment: Mapping[str, str], policy: Policy) -> bool:
        events = {self.github_event}
        is_to_branch = self.github_event == "push" and self.github_ref.startswith("refs/heads/")
        if is_to_branch and not _is_main(self.github_ref, environment, policy):
            events.add(BRANCH_PUSH)
        return events.isdisjoint(["", *policy.failing_events])


def _is_main(ref: str, environment: Mapping[str, str], policy: Policy) -> bool:
    branches = [policy.baseline_branch] if policy.baseline_branch else _defaults(environment)
    return ref in [f"refs/heads/{branch}" for branch in branches]


def _defaults(environment: Mapping[str, str]) -> list[str]:
    """The repository's default branch, or the usual names if the event does not give it."""
    try:
        event = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())
        return [event["repository"]["default_branch"]]
    except (KeyError, TypeError, OSError, ValueError, RecursionError):
        return ["main", "master"]
