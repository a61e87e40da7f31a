import pytest

from support.commands import goodstream
from support.simulated.outputs import Titan


@pytest.mark.parametrize("period", [[], ["--since", "2020-01-01"]])
def test_the_file_that_is_written_is_not_read_as_a_log(tmp_path, period):
    Titan().start().train(20).finish().write(tmp_path / "log")
    out = tmp_path / "report.html"
    out.write_text('{"job_name": "intruder", "job_start_time": 1780000000}\n')
    assert goodstream("report", tmp_path, *period, "--out", out).returncode == 0
    assert "intruder" not in out.read_text()
