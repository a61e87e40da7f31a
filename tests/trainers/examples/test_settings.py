import re

import pytest

from goodstream.trainers import GoodputConfig
from support.examples import arguments, settings_here, variables

EXAMPLES = {
    "pretrain": "checkpoint_period=50",
    "sft": "use_lora=false",
    "dpo": "dpo_beta=0.1",
    "rl": "num_generations=8",
    "distill": "student_width=48",
}
# As typed and as read. None is a default.
GOODPUT = {
    "run_name": ("a run", "a run"),
    "goodput_job_name": ("lr=0.1", "lr=0.1"),
    "goodput_destination": ("projects/test/topics/events", "projects/test/topics/events"),
    "enable_goodput_recording": ("True", True),
    "enable_checkpoint_cloud_logger": ("true", True),
    "goodput_upload_interval_seconds": ("0.5", 0.5),
    "goodput_flush_timeout_seconds": ("3", 3),
    "goodput_target_steps": ("1000", 1000),
    "goodput_send_evidence": ("false", False),
    "goodput_spool_dir": ("off", "off"),
    "monitor_goodput": ("1", True),
    "monitor_step_time_deviation": ("false", False),
    "enable_rolling_window_goodput": ("False", False),
    "rolling_windows_seconds": ("[60, 600]", [60, 600]),
    "configured_ideal_step_time": ("1.5", 1.5),
    "goodput_excluded_causes": ("eval,warm_up", ["eval", "warm_up"]),
    "enable_pathways_goodput": ("true", True),
    "goodput_accelerator_type": ("v5e", "v5e"),
    "goodput_chips": ("8", 8),
    "goodput_batch_size": ("512", 512),
    "goodput_tokens_per_step": ("4096", 4096),
    "goodput_flops_per_step": ("2.5e18", 2.5e18),
    "goodput_peak_flops_per_chip": ("9.89e14", 9.89e14),
    "goodput_labels": ("team=vision,tier=2", {"team": "vision", "tier": "2"}),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_goodput_setting_works_as_an_argument_and_as_a_variable(name, in_worker):
    typed = {setting: text for setting, (text, _) in GOODPUT.items()}
    for argv, env in [(arguments(typed), {}), ([], variables(typed))]:
        read = in_worker(settings_here, name, argv, env)
        assert {setting: read[setting] for setting in GoodputConfig.model_fields} == {
            setting: value for setting, (_, value) in GOODPUT.items()
        }


def test_an_argument_beats_a_variable(in_worker):
    read = in_worker(settings_here, "sft", ["steps=7"], {"M_STEPS": "9", "M_USE_LORA": "true"})
    assert (read["steps"], read["use_lora"]) == (7, True)


@pytest.mark.parametrize(("name", "own_setting"), EXAMPLES.items())
def test_help_shows_a_command_and_defaults_that_can_be_typed(name, own_setting, example, in_worker):
    run = example(name, "--help")
    assert run.status == 0
    assert f"python -m goodstream.trainers.examples.{name} " in run.out
    assert re.search(rf"^  {own_setting} +[A-Z]\w+ ", run.out, re.MULTILINE)

    listed = dict(re.findall(r"^  (\w+)=(\S*)", run.out, re.MULTILINE))
    defaults = in_worker(settings_here, name, [], {})
    assert listed.keys() == defaults.keys()
    typed = arguments({setting: text for setting, text in listed.items() if text})
    assert in_worker(settings_here, name, typed, {}) == defaults


@pytest.mark.parametrize(
    ("name", "argv", "settings", "message"),
    [
        ("pretrain", [], {"steps": -1}, "steps='-1'"),
        ("pretrain", [], {"stepz": 1}, "stepz='1': no such setting"),
        ("pretrain", ["--steps=1"], {}, "'--steps=1' is not name=value"),
        ("pretrain", [], {"learning_rate": "inf"}, "learning_rate='inf'"),
        ("pretrain", [], {"heads": 5}, "multiple of heads"),
        ("pretrain", [], {"num_processes": 2}, "needs coordinator_address"),
        ("pretrain", [], {"process_id": 1}, "less than num_processes"),
        ("sft", [], {"sequence_length": 16}, "sequence_length='16'"),
        ("dpo", ["checkpoint_dir=./a/"], {"base_checkpoint_dir": "a"}, "would replace the base"),
        ("dpo", [], {"rolling_windows_seconds": "0"}, "rolling_windows_seconds='0'"),
        ("rl", [], {"num_generations": 1}, "num_generations='1'"),
        ("distill", [], {"student_width": 15}, "student_width must be a multiple"),
    ],
)
def test_a_bad_setting_is_named_before_anything_starts(name, argv, settings, message, example):
    run = example(name, *argv, **settings)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
