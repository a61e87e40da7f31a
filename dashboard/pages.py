"""Which view each address of the live dashboard has."""

import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from goodstream.analysis.compare import compare
from goodstream.analysis.fleet import ORDERS, fleet_of
from goodstream.analysis.grouping import check_keys
from goodstream.analysis.past import BucketPast
from goodstream.analysis.prices import NO_PRICES, Prices
from goodstream.analysis.usage_notes import archive_in_words
from goodstream.common.periods import Period, parse_period, parse_time
from goodstream.dashboard.job import job_view
from goodstream.dashboard.last_day import last_day
from goodstream.dashboard.links import Links
from goodstream.dashboard.outage import outage_view
from goodstream.dashboard.render import render
from goodstream.dashboard.suites import matching_tests, stored_baselines, suite_view, test_view
from goodstream.dashboard.usage import usage_view
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.health import freshness, is_stale
from goodstream.storage.results import Results

_USUAL_USAGE = "30d"


class _NotFound(Exception):
    """The message is for the page."""


def live_page(
    results: Results,
    path: str,
    query: dict[str, str],
    environment: Mapping[str, str],
    prices: Prices = NO_PRICES,
) -> tuple[HTTPStatus, bytes]:
    """`environment` is what a trainer needs to reach this pipeline, if that is known."""
    messages: list[str] = []
    results = results.tolerant(messages.append)
    if (health := results.health()) and is_stale(health, time.time()):
        messages.append(freshness(health, time.time()))
    if path == "usage" and not (query.get("since") or query.get("until")):
        query = query | {"since": _USUAL_USAGE}
    links, status, views = Links(path, query), HTTPStatus.OK, {}
    try:
        views = _views(results, links, health.as_of if health else 0, prices)
    except _NotFound as error:
        status = HTTPStatus.NOT_FOUND
        messages.insert(0, str(error))
    except ValueError as error:
        status = HTTPStatus.BAD_REQUEST
        messages.insert(0, f"This address cannot be used: {error}.")
    if not views and path == "compare":
        views = {"names": {each.job: each for each in results.jobs()}}
    asks_again = not views and links.has_period and path in ("", "job", "usage")
    return status, render(links, messages, environment=environment, asks_again=asks_again, **views)


def _views(results: Results, links: Links, now: float, prices: Prices) -> dict[str, Any]:
    query, past = links.query, BucketPast(results)
    period = _period(query) if links.has_period else None
    match links.path:
        case "" if period:
            return {"usage": usage_view("Fleet", past, period, "job", prices)}
        case "":
            order = query["sort"] if query.get("sort") in ORDERS else "worst"
            # Without a scheduler, the snapshots alone make the page, which is far quicker.
            day = last_day(past, time.time(), prices) if results.allocation_days() else None
            return {"fleet": fleet_of(results.jobs(), past.hours, now, order), "last_day": day}
        case "job":
            return _job(past, query.get("name", ""), period, now)
        case "usage" if period:
            check_keys(list(links.filters))
            by = query.get("by")
            return {"usage": usage_view("Usage", past, period, by, prices, links.filters)}
        case "outage":
            name, at = query.get("name", ""), parse_time(query.get("at", ""), is_utc=True)
            if outage := outage_view(past, name, at, prices):
                return {"outage": outage}
            raise _NotFound(f"No interruption of {name} is on record at that time.")
        case "compare":
            jobs = {each.job: each for each in results.jobs()}
            chosen = [_compared(past, jobs, query, side) for side in "ab" if query.get(side)]
            return {"names": jobs, "comparison": compare(*chosen) if chosen[1:] else None}
        case "ci":
            return _ci(results, query)
    raise _NotFound("There is no such page.")


def _job(past: BucketPast, name: str, period: Period | None, now: float) -> dict[str, Any]:
    snapshot = past.results.job(name)
    if period and (found := past.during(name, period)):
        return {"jobs": [job_view(found.snapshot, found.ledger, period=period)]}
    if snapshot is None:
        raise _NotFound(f"There is no job named {name}.")
    if period:
        begins = archive_in_words(past.results.archive_begins(name))
        raise _NotFound(f"The archive has no events of {name} {period.in_words()}. {begins}")
    return {"jobs": [job_view(snapshot, past.results.ledger(snapshot.job), now=now)]}


def _compared(
    past: BucketPast, jobs: Mapping[str, JobSnapshot], query: Mapping[str, str], side: str
) -> JobSnapshot:
    """The job's present run, unless a period is given for that side."""
    if (name := query[side]) not in jobs:
        raise _NotFound(f"There is no job named {name}.")
    if not (between := query.get(f"{side}_period")):
        return jobs[name]
    since, _, until = between.partition("/")
    period = _period({"since": since, "until": until})
    if found := past.during(name, period):
        return found.snapshot
    raise _NotFound(f"The archive has no events of {name} {period.in_words()}.")


def _ci(results: Results, query: Mapping[str, str]) -> dict[str, Any]:
    baselines = stored_baselines(results)
    if test := query.get("test"):
        flavor = query.get("flavor", "")
        if flavor in baselines and (view := test_view(flavor, baselines[flavor], test)):
            return {"test": view}
        raise _NotFound(f"The flavor {flavor} has no test named {test}.")
    if words := query.get("find"):
        return {"matches": [matching_tests(*each, words) for each in baselines.items()]}
    return {"suites": [suite_view(*each, time.time()) for each in baselines.items()]}


def _period(query: Mapping[str, str]) -> Period:
    return parse_period(query.get("since") or None, query.get("until") or None, is_utc=True)
