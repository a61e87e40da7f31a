"""Pages from templates. Everything is escaped, and a page has no script and loads nothing."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import median

import jinja2

from goodstream.accounting.states import OVER
from goodstream.analysis.compare import Comparison
from goodstream.analysis.fleet import Fleet
from goodstream.analysis.usage import Usage
from goodstream.analysis.words import (
    UPPER_BOUND_WORDS,
    at_least,
    costliest_reasons,
    failure_in_words,
    format_goodput,
    format_usage,
    goodput_of,
    group_in_words,
    in_words,
    known_cause,
    largest_first,
    present_failure,
    present_reason,
    progress_in_words,
    reason_in_words,
    restarts_of,
    state_in_words,
)
from goodstream.common.causes import Cause
from goodstream.common.formatting import format_duration, format_time, format_window, printable
from goodstream.dashboard.job import JobView
from goodstream.dashboard.links import Links
from goodstream.dashboard.suites import Matches, SuiteView, TestView
from goodstream.dashboard.usage import UsageView, costliest_causes


def render(
    links: Links,
    messages: Sequence[str],
    *,
    fleet: Fleet | None = None,
    usage: UsageView | None = None,
    jobs: Sequence[JobView] = (),
    names: Sequence[str] | None = None,
    comparison: Comparison | None = None,
    suites: Sequence[SuiteView] | None = None,
    matches: Sequence[Matches] | None = None,
    test: TestView | None = None,
    environment: Mapping[str, str] | None = None,
) -> bytes:
    """A page of the views that are given. `names` are the jobs that can be compared."""
    page = _environment().get_template("page.html")
    return page.render(
        links=links,
        messages=messages,
        fleet=fleet,
        usage=usage,
        jobs=jobs,
        names=names,
        comparison=comparison,
        suites=suites,
        matches=matches,
        test=test,
        environment=environment or {},
    ).encode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("goodstream.dashboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        at_least=at_least,
        progress=progress_in_words,
        colour=known_cause,
        costliest_reasons=costliest_reasons,
        costliest_causes=costliest_causes,
        failure=failure_in_words,
        present_failure=present_failure,
        present_reason=present_reason,
        reason=reason_in_words,
        duration=format_duration,
        goodput=format_goodput,
        group=group_in_words,
        hours=format_usage,
        percent=goodput_of,
        restarts=restarts_of,
        usage=Usage.of,
        largest_first=largest_first,
        median=median,
        name=printable,
        shell=shlex.quote,
        state=state_in_words,
        thousands="{:,.0f}".format,
        time=format_time,
        window=format_window,
        words=in_words,
    )
    environment.globals.update(all_causes=Cause, over=OVER, upper_bound_words=UPPER_BOUND_WORDS)
    return environment
