"""No damaged input makes a parser crash, hang or fill the memory.

A longer run: FUZZ_INPUTS=10000 FUZZ_SEED=1 pytest tests/test_fuzz.py
"""

import os
import random
import resource
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import pytest

from support.mutations import of_bytes
from support.parsers import PARSERS

INPUTS = int(os.environ.get("FUZZ_INPUTS", "40"))
SEED = os.environ.get("FUZZ_SEED", "0")
OURS = tuple(str(each.parent) for each in Path(__file__).parents[1].glob("*/py.typed"))
# Of the processor's time, so a busy machine makes no difference. An input takes milliseconds.
HANG_SECONDS = 10
MOST_GROWTH_BYTES = 300e6


class Hang(BaseException):
    pass


@pytest.fixture(autouse=True)
def _timer():
    def give_up(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, give_up)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def mutated(parser, chance):
    data = chance.choice(parser.samples)
    mutate = parser.reshape if chance.random() < 0.7 else of_bytes
    for _ in range(chance.choice([1, 1, 2, 5])):
        data = mutate(chance, data)
    return data


# They come from `re`, about the patterns that the fuzzer makes up.
@pytest.mark.filterwarnings("ignore:Possible (nested )?set:FutureWarning")
@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_is_read_or_refused(name, tmp_path, caplog):
    caplog.set_level("ERROR", "goodstream")
    parser, folder, findings = PARSERS[name], tmp_path / "scratch", {}
    folder.mkdir()
    for sample in parser.samples:
        parser.read(sample, folder)
    for number in range(INPUTS):
        data, peak = mutated(parser, random.Random(f"{name} {SEED} {number}")), peak_bytes()
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
        try:
            with suppress(parser.refusal):
                parser.read(data, folder)
            assert peak_bytes() - peak < MOST_GROWTH_BYTES, "runaway memory"
        except (Exception, Hang) as error:
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            own = [x for x in frames if x.filename.startswith(OURS)]
            place = f"{own[-1].filename}:{own[-1].lineno}" if own else "its result"
            if place not in findings:
                (kept := tmp_path / f"input-{number}").write_bytes(data)
                findings[place] = f"{place}: {error!r:.150} on {kept}"
    assert not findings, "\n".join(findings.values())


def edited(name, old, new):
    """A parser, and its first sample with one change."""
    assert old in PARSERS[name].samples[0]
    return name, PARSERS[name].samples[0].replace(old, new, 1)


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        (*edited("JSON log", b'"step_start_time": ', b'"step_start_time": 2, "was": '), "1970"),
        (*edited("baseline", b'"attempt":1', b'"attempt":' + b"9" * 30), "damaged at"),
        (*edited("baseline", b"unit::", b"unit::\\ud800"), "surrogates"),
        (*edited("totals", b'"job":"job"', b'"job":{}'), "not text"),
        (*edited("totals", b'"started_at":"', b'"started_at":"?'), "cannot use"),
        (*edited("gate policy", b"1.5", b"[" * 3_000), "not valid TOML"),
        (*edited("gate policy", b"test_ratio", b"a." * 5_000 + b"a"), "over 100 parts"),
        ("JSON log", b'[{"job_name": "\\ud800", "job_start_time": 1}]', "not valid text"),
        (*edited("settings", b'{"team":', b'{"a":' * 3_000), "GOODSTREAM_LABELS"),
        (
            *edited("suite snapshot", b'"last_run_at":', b'"last_run_at":"Infinity","was":'),
            "finite",
        ),
        (*edited("ledger", b"team", b"tear"), "checksum"),
        ("--timezone", b"a/" * 3_000 + b"b", "no IANA time zone"),
        (*edited("JSON log", b'"job"', b'"caf\xe9"'), ":1: not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_longer_runs_found_is_refused_with_its_cause(name, data, words, tmp_path):
    with pytest.raises(PARSERS[name].refusal, match=words):
        PARSERS[name].read(data, tmp_path)
