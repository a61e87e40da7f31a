"""Pages from templates. Everything is escaped, and a page loads nothing."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from functools import cache
from statistics import median

import jinja2
from markupsafe import Markup

from goodstream.accounting.states import OVER
from goodstream.analysis import speed, words
from goodstream.analysis.fleet import matching
from goodstream.analysis.usage import Usage
from goodstream.common.causes import Cause
from goodstream.common.formatting import format_duration, format_time, format_window, printable
from goodstream.dashboard.charts import RANK_SHADES
from goodstream.dashboard.job import AROUND_SECONDS
from goodstream.dashboard.links import Links, between
from goodstream.dashboard.usage import costliest_causes

# The only script that a page may run. A reload would clear what is being typed.
_RELOAD = """setInterval(() => {
  const isInUse = field => field === document.activeElement || field.value !== field.defaultValue;
  if (![...document.querySelectorAll("input")].some(isInUse)) location.reload();
}, 30000);"""
_NO_VIEWS: dict[str, object] = {
    **dict.fromkeys(
        ["fleet", "last_day", "usage", "names", "comparison", "suites", "matches", "test", "outage"]
    ),
    "asks_again": False,
    "jobs": (),
    "environment": {},
}


def render(links: Links, messages: Sequence[str], **views: object) -> bytes:
    """A page of the views that are given. `names` are the jobs that can be compared."""
    page = _environment().get_template("page.html")
    return page.render(_NO_VIEWS | views, links=links, messages=messages).encode()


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
        all_losses=words.all_losses,
        at_least=words.at_least,
        progress=words.progress_in_words,
        colour=words.known_cause,
        costliest_reasons=words.costliest_reasons,
        costliest_causes=costliest_causes,
        failure=words.failure_in_words,
        present_failure=words.present_failure,
        present_reason=words.present_reason,
        reason=words.reason_in_words,
        duration=format_duration,
        goodput=words.format_goodput,
        group=words.key_in_words,
        value=words.group_in_words,
        matching=matching,
        divergence=speed.divergence_in_words,
        speed_rows=speed.speed_rows,
        dollars=words.format_dollars,
        plain_hours=words.format_hours,
        reliability=words.reliability,
        hours=words.format_usage,
        in_unit=words.format_in_unit,
        percent=words.goodput_of,
        restarts=words.restarts_of,
        usage=Usage.of,
        largest_first=words.largest_first,
        median=median,
        name=printable,
        shell=shlex.quote,
        straggling=words.format_straggling,
        state=words.state_in_words,
        thousands="{:,.0f}".format,
        time=format_time,
        window=format_window,
        words=words.in_words,
    )
    environment.globals.update(
        all_causes=Cause,
        around_seconds=AROUND_SECONDS,
        between=between,
        reload_script=Markup(_RELOAD),
        reload_hash=base64.b64encode(hashlib.sha256(_RELOAD.encode()).digest()).decode(),
        over=OVER,
        rank_shades=RANK_SHADES,
        upper_bound_words=words.UPPER_BOUND_WORDS,
        hosts_in_words=words.HOSTS_IN_WORDS,
    )
    return environment
