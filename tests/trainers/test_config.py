import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import GoodputConfig, get_goodput_job_name, goodput_job
from support.commands import goodstream
from support.trainers import Event, of_kind, read_events


def announced(config, path):
    with goodput_job(config):
        pass
    (event,) = of_kind(read_events(path), Event.SETTINGS)
    return event.settings


@pytest.mark.parametrize("make", [GoodputConfig, dict, SimpleNamespace])
def test_a_name_and_a_destination_are_enough_to_be_recorded_and_monitored(path, make):
    assert not announced(make(run_name="job", goodput_destination=path), path).skip_monitoring


def test_without_a_destination_there_is_one_warning(path):
    script = """
        for _ in range(2):
            with goodput_job({"run_name": "job"}) as recorder:
                recorder.record_step_start_time(0)
    """
    done = subprocess.run(
        [sys.executable, "-c", "from goodstream.trainers import *" + textwrap.dedent(script)],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("not recorded")) == (0, 1)


def test_the_other_defaults_are_maxtexts():
    expected = {
        "enable_pathways_goodput": False,
        "monitor_step_time_deviation": True,
        "enable_rolling_window_goodput": True,
        "rolling_windows_seconds": [3600, 86400, 259200, 432000],
        "goodput_upload_interval_seconds": 30,
        "goodput_job_name": "",
    }
    assert GoodputConfig().model_dump(include=set(expected)) == expected


@pytest.mark.parametrize("ours", [False, True])
def test_every_setting_reaches_the_pipeline_from_the_environment(path, monkeypatch, ours):
    for name, value in {
        "RUN_NAME": "job",
        "GOODPUT_DESTINATION": f"{path}\n",
        "ENABLE_GOODPUT_RECORDING": "True",
        "MONITOR_GOODPUT": "1",
        "MONITOR_STEP_TIME_DEVIATION": "false",
        "ROLLING_WINDOWS_SECONDS": "[600, 60, 600]",
        "GOODPUT_UPLOAD_INTERVAL_SECONDS": "0.5",
        "CONFIGURED_IDEAL_STEP_TIME": "1.25",
        "GOODPUT_EXCLUDED_CAUSES": "eval, TPU_INITIALIZATION",
        "ENABLE_PATHWAYS_GOODPUT": "yes",
        "GOODPUT_ACCELERATOR_TYPE": "v5p",
        "GOODPUT_CHIPS": "256",
        "GOODPUT_TARGET_STEPS": "1000",
        "GOODPUT_LABELS": "team=vision, tier=2",
        "GOODPUT_FLUSH_TIMEOUT_SECONDS": "",
    }.items():
        variable = f"GOODSTREAM_{name.removeprefix('GOODPUT_')}" if ours else f"M_{name}"
        monkeypatch.setenv(variable, value)
    assert announced(GoodputConfig(), path) == EventBatch.JobSettings(
        target_steps=1000,
        sends_at_once=True,
        skip_step_time_deviation=True,
        windows_seconds=[60, 600],
        heartbeat_micros=500_000,
        ideal_step_micros=1_250_000,
        excluded=["eval", "TPU_INITIALIZATION"],
        pathways=True,
        accelerator_type="v5p",
        chips=256,
        labels={"team": "vision", "tier": "2"},
    )


@pytest.mark.parametrize(
    "change", [{"enable_rolling_window_goodput": False}, {"rolling_windows_seconds": []}]
)
def test_windows_and_monitoring_can_be_off(settings, path, change):
    result = announced(settings | change | {"monitor_goodput": False}, path)
    assert result.skip_monitoring
    assert result.skip_windows
    assert not result.windows_seconds


@pytest.mark.parametrize("text", ["60,600", "[60, 600]", " (60, 600,) ", "['60', '600']"])
def test_a_list_may_be_typed_in_the_usual_ways(text):
    assert GoodputConfig(rolling_windows_seconds=text).rolling_windows_seconds == [60, 600]


def test_labels_may_be_json():
    config = GoodputConfig(goodput_labels='{"team": "a,b", "tier": 2}')
    assert config.goodput_labels == {"team": "a,b", "tier": "2"}
    assert GoodputConfig(goodput_labels="team=a (eu)").goodput_labels == {"team": "a (eu)"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("rolling_windows_seconds", bad) for bad in ([0], [-1], [1.5], [True], "1h", [1] * 17)),
        *(("goodput_upload_interval_seconds", bad) for bad in (-1, "nan", "inf", "soon")),
        *(("run_name", bad) for bad in ("x" * 201, "a\nb", "\udc80")),
        *(("goodput_labels", bad) for bad in ("team", "{oops", "=x")),
        ("goodput_destination", "projects/p/topic/t"),
        ("goodput_destination", "gs://bucket/events"),
        ("goodput_chips", 2**31),
        ("monitor_goodput", "maybe"),
        ("monitor_godput", True),
    ],
)
def test_a_bad_value_names_its_setting(name, value):
    with pytest.raises(ValueError, match=f"^{name}="):
        GoodputConfig(**{name: value})


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("M_GOODPUT_CHIPS", "many")
    with pytest.raises(ValueError, match=r"^M_GOODPUT_CHIPS sets goodput_chips='many'"):
        GoodputConfig()


def test_the_job_name_falls_back_to_the_run_name():
    assert get_goodput_job_name(GoodputConfig(run_name="a", goodput_job_name=None)) == "a"
    assert get_goodput_job_name(SimpleNamespace(run_name="run")) == "run"
    assert get_goodput_job_name({"run_name": 7, "goodput_job_name": None}) == "7"
    assert get_goodput_job_name(GoodputConfig(run_name="run", goodput_job_name="dag")) == "dag"


def test_the_environment_beats_a_foreign_config_but_not_an_argument(monkeypatch):
    monkeypatch.setenv("M_GOODPUT_JOB_NAME", "dag")
    assert get_goodput_job_name(SimpleNamespace(run_name="run", goodput_job_name="")) == "dag"
    assert get_goodput_job_name(GoodputConfig(goodput_job_name="mine")) == "mine"


def test_a_config_that_raises_value_error_for_a_missing_name_works():
    class Strict:
        run_name = "run"

        def __getattr__(self, name):
            if name.startswith("__"):
                raise AttributeError(name)
            raise ValueError(f"{name} is not in the config")

    assert get_goodput_job_name(Strict()) == "run"


def test_our_variable_wins_over_maxtexts_and_is_named_when_it_is_wrong(monkeypatch):
    monkeypatch.setenv("M_GOODPUT_CHIPS", "4")
    monkeypatch.setenv("GOODSTREAM_CHIPS", "8")
    assert GoodputConfig().goodput_chips == 8
    monkeypatch.setenv("GOODSTREAM_CHIPS", "many")
    with pytest.raises(ValueError, match=r"^GOODSTREAM_CHIPS sets goodput_chips='many'"):
        GoodputConfig()


def test_an_upload_interval_of_zero_matters_only_when_recording(settings):
    assert GoodputConfig(goodput_upload_interval_seconds=0).goodput_upload_interval_seconds == 0
    with pytest.raises(ValueError, match=r"^goodput_upload_interval_seconds=0"):
        GoodputConfig(**settings, goodput_upload_interval_seconds=0)


@pytest.mark.parametrize("name", ["run\u00a07", "\U0001f469\u200d\U0001f680 launch"])
def test_a_name_may_have_a_no_break_space_or_a_joined_emoji(name, settings, tmp_path):
    path = tmp_path / f"{name}.jsonl"
    with goodput_job(settings | {"run_name": name, "goodput_destination": path}):
        pass
    assert f"{name}: finished" in goodstream("replay", path).stdout


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("GOODSTREAM_TARGET_STEP", "GOODSTREAM_TARGET_STEPS"),
        ("GOODSTREAM_GOODPUT_CHIPS", "GOODSTREAM_CHIPS"),
        ("GOODSTREAM_ENABLE_RECORDING", "GOODSTREAM_ENABLE_GOODPUT_RECORDING"),
        ("GOODSTREAM_CHIPS", None),
        ("GOODSTREAM_BUCKET", None),
        ("GOODSTREAM_MONITORING_HOST", None),
    ],
)
def test_a_mistyped_variable_gets_one_warning(variable, meant, monkeypatch, caplog):
    monkeypatch.setenv(variable, "1")
    GoodputConfig()
    GoodputConfig()
    warning = f"goodstream: {variable} is ignored. Did you mean {meant}?"
    assert caplog.messages == ([warning] if meant else [])
