"""The manual's links lead somewhere, its flags exist, and what can run locally does."""

import json
import os
import re
import shlex
import subprocess
import sys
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
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.trainers import GoodputConfig
from support.ci import case, junit
from support.commands import goodstream
from support.ledgers import write_log
from support.services.local_mode import eventually, up
from support.simulated.outputs import Megatron
from support.simulated.schedulers import pod, pod_list, row, sacct_text
from support.simulated.simulator import SimulatedJob

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MONITOR = ROOT / "docs/monitor.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These need Google Cloud or a scheduler, or run until they are stopped. Other tests cover them.
NOT_LOCAL = re.compile(
    r"gs://|projects/|gcloud|goodstream (up|demo|dashboard|watch)|--follow|^make |^export "
    r"|--slurm|collect slurm|sacct --|^kubectl"
)


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def commands(page):
    found = []
    for block in blocks(page, "sh", "console"):
        lines = block.replace("\\\n", " ").splitlines()
        prompted = [line[2:] for line in lines if line.startswith("$ ")]
        found += prompted or filter(None, lines)
    return found


def run(command, folder, variables=None):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | (variables or {})
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def words_of(command):
    """Without the variables that are set before it."""
    return dropwhile(lambda word: "=" in word, shlex.split(command, comments=True))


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


@pytest.mark.parametrize("name", ["README.md", "docs/recording/trainers.md"])
def test_the_instrumented_loop_runs(name, tmp_path):
    (tmp_path / "train.py").write_text(blocks(ROOT / name, "python")[0])
    run("GOODSTREAM_DESTINATION=run.jsonl python train.py", tmp_path)
    assert "my-run: finished at step 99" in run("goodstream replay run.jsonl", tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if page.name != "README.md" else [])
        for page in PAGES
        if page != MONITOR and not all(map(NOT_LOCAL.search, commands(page)))
    ],
    ids=lambda page: page.name,
)
def test_local_commands_run(page, tmp_path):
    job = SimulatedJob("my-run", start=1_769_840_000).start().train(100)
    for name in ("run.jsonl", "events.jsonl", "export.json", "logs/a.json.gz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_log(tmp_path / name, job.entries)
    for name in "slurm-1.out", "llama/1.out":
        Megatron().start().train(9).write(tmp_path / name)
    (tmp_path / "sacct.txt").write_text(sacct_text([row(1, 0, 5, 90)]))
    (tmp_path / "pods.json").write_text(json.dumps(pod_list([pod("a")])))
    (tmp_path / "slurm-1.err").touch()
    (tmp_path / "train.log").write_text("2026-01-31 09:00:00,250 INFO step 200 loss 2.5\n")
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/test-results-unit-1.xml").write_text(junit(case("a", 1)))
    (tmp_path / "baseline.json").write_text("{}")
    (tmp_path / "train.py").write_text(blocks(PAGES[0], "python")[0])
    (tmp_path / "test_it.py").write_text("def test_a(): pass\n")
    for command in commands(page):
        if not NOT_LOCAL.search(command):
            # The examples learn in tests of their own.
            short = " steps=2 width=16 layers=1" if "trainers.examples" in command else ""
            run(command + short, tmp_path)


@pytest.mark.slow
def test_the_guide_to_monitoring_can_be_followed(tmp_path):
    (tmp_path / "train.py").write_text(blocks(PAGES[0], "python")[0])
    start, train, status, usage = commands(MONITOR)
    assert start == "goodstream up"
    with up(tmp_path / "up") as local:
        run(train, tmp_path, local.env)
        eventually(lambda: "finished" in goodstream("status", env=local.env).stdout)
        assert "my-run: finished at step 99" in run(status, tmp_path, local.env)
        eventually(lambda: "vision" in run(usage, tmp_path, local.env))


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
        ("recording/trainers.md", "Settings", GoodputConfig.model_fields),
        ("failures.md", "Reasons", Reason),
        ("snapshots.md", "JSON snapshots", {*JobSnapshot.DESCRIPTOR.fields_by_name} - {"version"}),
    ],
    ids=["settings", "reasons", "fields"],
)
def test_a_table_has_the_codes_names(page, heading, names):
    assert first_column(page, heading) == sorted(names)


def test_the_policy_shown_has_every_setting_and_its_default():
    (text,) = blocks(ROOT / "docs/ci/gate.md", "toml")
    table = tomllib.loads(text)["tool"]["goodstream"]["gate"]
    assert set(table) == set(Policy.model_fields)
    examples = {"shared_seconds", "baseline_branch", "warn_only_modules", "modules"}
    shown = Policy.model_validate(table)
    assert shown.model_dump(exclude=examples) == Policy().model_dump(exclude=examples)


def test_the_table_of_causes_is_the_codes():
    section = (ROOT / "docs/goodput.md").read_text().split("\n## Causes")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([A-Z_]+)` \| (.*?) \|", section, re.MULTILINE)
    assert rows == [(cause.value, cause.words) for cause in Cause]
