"""What launchers and log collectors put before each line of a process's output."""

import re

# These nest.
_USUAL = re.compile(
    "(?:"
    + "|".join(
        (
            # `srun` and `pdsh`.
            r" *\d+: ?|[a-z][\w.-]*\d: |[\d.]+: ",
            # `torchrun`, PyTorch, MPI and `kubectl`. A time or a level is the process's own.
            r"\[(?![^]]{0,200}?(?:\d:\d\d:|INFO|WARN|ERROR))[^]]{1,200}\](?:<std\w+>)?:? ?",
            # Ray, and Docker Compose.
            r"\([^()]*pid=[^()]*\) |[a-z][\w.-]* +\| ?",
            # Container runtimes.
            r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) (?:std\w+ [FP] )?",
        )
    )
    + ")*"
)
# A date and a time, or a time alone. The prefixes of one writer differ in these.
_TIME = re.compile(r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?")
_MAX_CHARS = 300
_MAX_LEARNT = 10_000


class Prefixes:
    """The usual ones, and any others that a file has shown to be prefixes."""

    def __init__(self) -> None:
        self._learnt: set[str] = set()
        # The longest first.
        self._lengths: list[int] = []

    def learn(self, prefix: str) -> None:
        if len(prefix) <= _MAX_CHARS and len(self._learnt) < _MAX_LEARNT:
            self._learnt.add(without_times(prefix))
            self._lengths = sorted({*self._lengths, len(prefix)}, reverse=True)

    def split(self, line: str) -> tuple[str, str]:
        """The prefix, which tells the writer, and what the process printed."""
        start = 0
        if self._learnt:
            head = without_times(line[:_MAX_CHARS])
            start = next((each for each in self._lengths if head[:each] in self._learnt), 0)
        usual = _USUAL.match(line, start)
        assert usual
        return _TIME.sub("", line[: usual.end()]), line[usual.end() :].rstrip()


def without_times(text: str) -> str:
    """Of the same length."""
    return _TIME.sub(lambda time: "?" * len(time[0]), text)
