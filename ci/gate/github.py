"""Annotations and a step summary for GitHub Actions, and github-action-benchmark's entries."""

import re
from collections.abc import Iterator, Sequence

from goodstream.ci.gate.remarks import Level, Remark
from goodstream.ci.gate.verdict import SUITE, Verdict

# GitHub shows ten annotations a level and step, and drops a summary of over 1 MiB.
MAX_ANNOTATIONS = 10
MAX_SUMMARY_BYTES = 2**20

_CUT = "\n\nThe rest is in the step's log.\n"

# A flavor's name, its headline and its remarks.
Section = tuple[str, str, list[Remark]]


def annotations(sections: Sequence[Section]) -> Iterator[str]:
    for level in Level:
        found = [
            (flavor, f"{remark.subject} {remark.text}")
            for flavor, _, remarks in sections
            for remark in remarks
            if remark.level == level
        ]
        if len(found) > MAX_ANNOTATIONS:
            rest = f"{len(found) - MAX_ANNOTATIONS + 1} more are in the step's summary and log"
            found[MAX_ANNOTATIONS - 1 :] = [("more", rest)]
        for flavor, message in found:
            title = _escape(f"Test durations ({flavor})").replace(":", "%3A").replace(",", "%2C")
            yield f"::{level} title={title}::{_escape(message)}"


def step_summary(sections: Sequence[Section], outcome: str, room_bytes: int) -> bytes:
    lines = [f"## Test durations\n\n{outcome}\n"]
    for _, headline, remarks in sections:
        lines.append(f"\n### {_markdown(headline)}\n\n")
        for level, subject, text in remarks:
            name = subject if subject == SUITE else f"<code>{_markdown(subject)}</code>"
            lines.append(f"- **{level}** {name} {_markdown(text)}\n")
    summary = "".join(lines).encode(errors="backslashreplace")
    if len(summary) <= room_bytes:
        return summary
    if room_bytes < len(_CUT):
        return b""
    return summary[: room_bytes - len(_CUT)].rpartition(b"\n")[0] + _CUT.encode()


def benchmark_entries(verdicts: Sequence[Verdict]) -> list[dict[str, object]]:
    """For the tool `customSmallerIsBetter`. A part of a suite would look like a speed-up."""
    return [
        {"name": f"Total {verdict.flavor.upper()} Tests {what}", "unit": unit, "value": value}
        for verdict in verdicts
        if not verdict.incomplete
        for what, unit, value in (
            ("Duration", "sec", verdict.passed_seconds),
            ("Count", "count", verdict.passed),
        )
    ]


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _markdown(text: str) -> str:
    """A character reference is never markup. An underscore inside a word is none either."""
    markup = r"[^\w .,;:()+=/'%-]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\."
    return re.sub(markup, lambda match: f"&#{ord(match[0])};", text)
