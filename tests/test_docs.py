"""The manual's links lead somewhere, its flags exist, and its commands run.

Each shell command runs here as it is written, with stand-ins for the bucket, the topic, the project
and `sacct`, unless ELSEWHERE names what runs it. Of the Python, the fragments for Tunix and Hugging
Face are only parsed, since they need a trainer around them.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
import tomllib
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from goodstream.ci.gate.policy import Policy
from goodstream.cli.main import COMMANDS
from goodstream.common.causes import Cause
from goodstream.common.reasons import Reason
from goodstream.local.broker import TOPIC, Broker
from goodstream.trainers import GoodputConfig
from support.bucket import store_job
from support.ci import case, junit
from support.commands import goodstream
from support.ledgers import write_log
from support.services.google_project import google_project
from support.services.local_mode import eventually, up
from support.simulated.outputs import MaxText, Megatron
from support.simulated.schedulers import pod, pod_list, row, sacct_text
from support.simulated.simulator import SimulatedJob

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MONITOR = ROOT / "docs/monitor.md"
DEPLOY = ROOT / "docs/deploy.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# By how it begins, each command that needs a real service or runs until it is stopped, and the file
# and the test that run it. Those give it arguments of their own, so its flags are checked here.
ELSEWHERE = {
    "make demo": ("tests/test_demo.py", "test_the_sinks_agree_with_the_trainers_own_clock"),
    "make test": (".ci/run", "make test"),
    "SLURM_TIME_FORMAT=%s sacct": (
        "tests/schedulers/test_slurm.py",
        "test_the_manuals_sacct_command_gives_the_books",
    ),
    "goodstream collect slurm": (
        "tests/schedulers/test_slurm.py",
        "test_the_service_has_each_reason_and_the_fleets_reliability",
    ),
    "goodstream up --events": (
        "tests/faults/test_shared_folder.py",
        "test_a_restart_at_any_stage_loses_neither_a_record_nor_its_join",
    ),
    "goodstream publish llama/ --follow": (
        "tests/cli/test_publish.py",
        "test_up_and_follow_monitor_a_job_live",
    ),
    "goodstream watch": (
        "tests/cli/test_watch.py",
        "test_it_takes_the_variable_retries_and_ends_on_sigterm",
    ),
    "goodstream run --runner DataflowRunner": (
        "tests/deploy/dataflow/test_submit.py",
        "test_make_deploy_submits_a_streaming_engine_job_with_the_running_code",
    ),
    "goodstream probe": (
        "tests/faults/test_probe.py",
        "test_a_sound_deployment_passes_and_keeps_no_trace_but_points",
    ),
}
BUCKET = "gs://B/goodstream"


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def commands(page):
    found = []
    for block in blocks(page, "sh", "console"):
        lines = block.replace("\\\n", " ").splitlines()
        prompted = [line[2:] for line in lines if line.startswith("$ ")]
        found += prompted or filter(None, lines)
    return found


def commands_to_run(page):
    return [command for command in commands(page) if not command.startswith(tuple(ELSEWHERE))]


def run(command, folder, variables=None):
    path = f"{Path(sys.executable).parent}{os.pathsep}{folder}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | (variables or {})
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def words_of(command):
    """Without the variables that are set before it."""
    return dropwhile(lambda word: "=" in word, shlex.split(command, comments=True))


def write_training_loop(folder):
    (folder / "train.py").write_text(blocks(ROOT / "docs/recorder.md", "python")[0])


def write_inputs(folder):
    """The files that the commands name, and a `sacct` that answers with one of them."""
    job = SimulatedJob("my-run", start=1_769_840_000).start().train(100)
    write_log(folder / "run.jsonl", job.entries)
    for name in "slurm-1.out", "llama/1.out":
        Megatron().start().train(9).write(folder / name)
    MaxText().start().train(9).write(folder / "maxtext.log")
    (folder / "slurm-1.err").touch()
    (folder / "train.log").write_text("2026-01-31 09:00:00,250 INFO step 200 loss 2.5\n")
    yesterday = int(time.time()) - 86_400
    times = {"Submit": str(yesterday), "Start": str(yesterday + 5), "End": str(yesterday + 3_605)}
    (folder / "sacct.txt").write_text(sacct_text([row(1, 0, 5, 3_605, **times)]))
    (folder / "sacct").write_text(f"#!/bin/sh\ncat {shlex.quote(str(folder))}/sacct.txt\n")
    (folder / "sacct").chmod(0o755)
    (folder / "pods.json").write_text(json.dumps(pod_list([pod("a")])))
    (folder / "reports").mkdir()
    (folder / "reports/test-results-unit-1.xml").write_text(junit(case("a", 1)))
    (folder / "test_it.py").write_text("def test_a(): pass\n")
    write_training_loop(folder)


def write_bucket(folder):
    for name in "llama", "vit", "nightly-sft":
        job = SimulatedJob(name, start=time.time() - 2 * 86_400).start().train(1_000).finish()
        store_job(folder, job, chips=8, labels={"team": "vision"})
    return str(folder)


def first_column(name, heading):
    """The names in code spans at the start of each row of that section's table."""
    section = (ROOT / "docs" / name).read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|(.*?)\|", section, re.MULTILINE)
    return sorted(re.findall(r"`(\w+)`", " ".join(cells)))


@cache
def help_of(command):
    return goodstream(command, "--help", env={"COLUMNS": "200"}).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_flags_and_code(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
    for block in blocks(page, "python"):
        compile(block, page.name, "exec")
    for program, name, *words in ([*words_of(command), ""] for command in commands(page)):
        if program == "goodstream":
            assert name in COMMANDS
            own = takewhile(lambda word: word != "--", words)
            unknown = {word for word in own if word.startswith("--") and word not in help_of(name)}
            # These hand the flags that they do not know to Beam.
            if name in ("run", "rebuild"):
                unknown -= {f"--{option}" for option in PipelineOptions([]).get_all_options()}
            assert not unknown


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("start", ELSEWHERE)
def test_what_is_run_elsewhere_is_in_the_manual_and_has_its_test(start):
    name, test = ELSEWHERE[start]
    assert any(command.startswith(start) for page in PAGES for command in commands(page))
    assert re.search(rf"^(def )?{test}(\(|$)", (ROOT / name).read_text(), re.MULTILINE)


def test_the_instrumented_loop_runs(tmp_path):
    write_training_loop(tmp_path)
    run("GOODSTREAM_DESTINATION=run.jsonl python train.py", tmp_path)
    assert "my-run: finished at step 99" in run("goodstream replay run.jsonl", tmp_path)


@pytest.mark.slow
def test_one_command_gives_each_reader_of_the_readme_a_result(tmp_path):
    write_inputs(tmp_path)
    slurm, past_run, maxtext = commands_to_run(PAGES[0])
    assert re.search(r"vision\s+2\.0\s", run(slurm, tmp_path))
    run(past_run, tmp_path)
    assert "Goodput" in (tmp_path / "report.html").read_text()
    assert re.search(r"Goodput\s+≤?\d", run(maxtext, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES[1:] if page not in (MONITOR, DEPLOY) and commands_to_run(page)],
    ids=lambda page: page.name,
)
def test_a_pages_commands_run(page, tmp_path):
    write_inputs(tmp_path)
    bucket = write_bucket(tmp_path / "bucket")
    with Broker(tmp_path) as broker:
        for shown in commands_to_run(page):
            command = shown.replace(BUCKET, bucket).replace("projects/P/topics/T", TOPIC)
            assert not re.search("gs://|projects/P/", command)
            # The examples learn in tests of their own.
            short = " steps=2 width=16 layers=1" if "trainers.examples" in command else ""
            run(command + short, tmp_path, {"PUBSUB_EMULATOR_HOST": broker.host})


@pytest.mark.slow
def test_the_guide_to_deploying_provisions_a_project(tmp_path):
    (provision,) = commands_to_run(DEPLOY)
    named = provision.replace(" P ", " my-proj ").replace("gs://B/", "gs://my-bucket/")
    with google_project() as project:
        run(named, tmp_path, project.env)
    assert "projects/my-proj/topics/goodstream" in project.stored


@pytest.mark.slow
def test_the_guide_to_monitoring_can_be_followed(tmp_path):
    write_training_loop(tmp_path)
    start, train, status, usage, check = commands_to_run(MONITOR)
    assert start == "goodstream up"
    with up(tmp_path / "up") as local:
        run(train, tmp_path, local.env)
        eventually(lambda: "finished" in goodstream("status", env=local.env).stdout)
        assert "my-run: finished at step 99" in run(status, tmp_path, local.env)
        eventually(lambda: "vision" in run(usage, tmp_path, local.env))
    check = check.replace(BUCKET, write_bucket(tmp_path / "bucket"))
    # A failure would otherwise take the whole wait.
    assert "PASS" in run(f"{check} --wait 1", tmp_path)


def test_the_python_interface_answers(tmp_path):
    (code,) = blocks(ROOT / "docs/usage.md", "python")
    names = {}
    exec(code.replace(BUCKET, write_bucket(tmp_path)), names)
    assert [each["group"] for each in names["rows"] if each["cost"]] == ["vision"]


def test_the_guide_to_a_past_run_shows_real_output(tmp_path):
    job = Megatron(target=6_000, start=1_769_840_000).start()
    job.train(1_000).save(30).train(1_000).save(30).train(700)
    job.say(
        " 3: Traceback (most recent call last):",
        ' 3:   File "train.py", line 9, in <module>',
        " 3: torch.OutOfMemoryError: CUDA out of memory.",
    ).write(tmp_path / "llama/1.out")
    job.wait(1_500).start(resumed=2_000)
    for _ in range(4):
        job.train(1_000).save(30)
    job.finish().write(tmp_path / "llama/2.out")
    command, *shown = blocks(ROOT / "docs/past-run.md", "console")[0].splitlines()
    printed = " ".join(run(command.removeprefix("$ "), tmp_path, {"COLUMNS": "120"}).split())
    lines = [" ".join(line.removesuffix("...").split()) for line in shown]
    assert [line for line in lines if line not in printed] == []


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("recorder.md", "Settings", GoodputConfig.model_fields),
        ("failures.md", "Reasons", Reason),
    ],
    ids=["settings", "reasons"],
)
def test_a_table_has_the_codes_names(page, heading, names):
    assert first_column(page, heading) == sorted(names)


def test_the_policy_shown_has_every_setting_and_its_default():
    (text,) = blocks(ROOT / "docs/gate.md", "toml")
    table = tomllib.loads(text)["tool"]["goodstream"]["gate"]
    assert set(table) == set(Policy.model_fields)
    examples = {"shared_seconds", "baseline_branch", "warn_only_modules", "modules"}
    shown = Policy.model_validate(table)
    assert shown.model_dump(exclude=examples) == Policy().model_dump(exclude=examples)


def test_the_table_of_causes_is_the_codes():
    section = (ROOT / "docs/goodput.md").read_text().split("\n## Causes")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([A-Z_]+)` \| (.*?) \|", section, re.MULTILINE)
    assert rows == [(cause.value, cause.words) for cause in Cause]
