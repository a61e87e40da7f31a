"""Pages from templates. Everything is escaped, and a page has no script and loads nothing."""

from collections.abc import Callable, Sequence
from functools import cache
from statistics import median

import jinja2

from goodstream.dashboard.job import JobView
from goodstream.dashboard.suites import SuiteView
from goodstream.protos.causes import Cause
from goodstream.protos.formatting import format_duration, format_time, format_window, printable
from goodstream.results.fleet import Fleet
from goodstream.results.words import (
    at_least,
    costliest_reasons,
    failure_in_words,
    format_goodput,
    in_words,
    known_cause,
    largest_first,
    present_failure,
    present_reason,
    progress_in_words,
    reason_in_words,
)


def render(
    *,
    live: bool,
    job_link: Callable[[str], str | None] = lambda job: None,
    fleet: Fleet | None = None,
    jobs: Sequence[JobView] = (),
    suites: Sequence[SuiteView] | None = None,
    messages: Sequence[str] = (),
) -> bytes:
    """A page of the views that are given. A live one has links to the others and reloads itself."""
    page = _environment().get_template("page.html")
    return page.render(
        live=live, job_link=job_link, fleet=fleet, jobs=jobs, suites=suites, messages=messages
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
        failure=failure_in_words,
        present_failure=present_failure,
        present_reason=present_reason,
        reason=reason_in_words,
        duration=format_duration,
        goodput=format_goodput,
        largest_first=largest_first,
        median=median,
        name=printable,
        thousands="{:,.0f}".format,
        time=format_time,
        window=format_window,
        words=in_words,
    )
    environment.globals.update(all_causes=Cause)
    return environment
