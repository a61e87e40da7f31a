"""Long stretches of steps are read at once, with the result of reading them one by one."""

import math
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from goodstream.ingest.logs.text import reader
from support.read_logs import read
from support.simulated.outputs import MaxText, Megatron, Titan, traceback

# The clocks of Europe go back at one.
START = datetime(2025, 10, 25, 23, 50, tzinfo=UTC).timestamp()
TIMES = {
    "milliseconds": r"\1\2",
    "seconds": r"\1",
    "tenths": lambda stamp: stamp[1] + stamp[2][:2],
    "with an offset": r"\1\2+02:00",
}


def eventful(trainer):
    output = trainer(target=900, start=START, offset_hours=2).start().describe()
    for _ in range(3):
        output.train(60, 1.377).save(4).train(40, 1.377, every=2).say(*traceback("KeyError: 1"))
    output.batch_size = 16
    output.train(60, 7.01).wait(-9).train(60, 7.01).wait(2_600).train(40, 7.01)
    output.offset_hours, output.loss = 1, math.nan
    output.wait(200).train(40)
    output.loss, output.step = 2.5, 300
    return output.train(100).save(4).train(500, 0.9).finish()


@pytest.mark.parametrize("trainer", [Megatron, Titan, MaxText])
@pytest.mark.parametrize("times", TIMES)
def test_the_figures_are_the_same(tmp_path, monkeypatch, trainer, times):
    text = re.sub(r"(:\d\d:\d\d)([.,]\d+)", TIMES[times], eventful(trainer).take())
    (tmp_path / "log").write_text(text)
    at_once = read(tmp_path, zone=ZoneInfo("CET"))
    monkeypatch.setattr(reader, "_LEAST_AT_ONCE", math.inf)
    assert read(tmp_path, zone=ZoneInfo("CET")) == at_once
    assert at_once["steps_done"] == 900
