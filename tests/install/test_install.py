"""The committed code, installed as users install it, and run outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

from support.ledgers import write_log
from support.simulated.simulator import SimulatedJob

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def install(requirement, folder):
    pins = ["--constraint", CHECKOUT / "requirements.lock"]
    if not (folder / "venv").exists():
        run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run("venv/bin/pip", "install", "--no-compile", *pins, requirement, cwd=folder)


def test_the_base_install_from_git_is_light_and_replays(tmp_path):
    install(f"git+file://{CHECKOUT}", tmp_path)
    packages = run("venv/bin/pip", "freeze", cwd=tmp_path).stdout.lower()
    assert "google-cloud-pubsub" in packages
    assert "apache-beam" not in packages.replace("_", "-")
    assert "\njax" not in packages

    log = write_log(tmp_path / "log", SimulatedJob().start().train(50).finish().entries)
    replayed = run("venv/bin/goodstream", "replay", log, "--json", cwd=tmp_path)
    assert json.loads(replayed.stdout)["cumulative"]["steps_completed"] == 50
    assert "replay" in run("venv/bin/goodstream", "--help", cwd=tmp_path).stdout
    assert "'demo' extra" in run("venv/bin/goodstream", "demo", cwd=tmp_path, status=2).stderr


def test_the_demo_runs_from_a_wheel(tmp_path):
    run("git", "clone", CHECKOUT, "source", cwd=tmp_path)
    # By way of the source distribution, so that it is checked too.
    run(sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "source", cwd=tmp_path)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    install(f"{wheel}[demo]", tmp_path)
    assert (
        "Wasted steps" in run("venv/bin/goodstream", "demo", "--dir", "demo", cwd=tmp_path).stdout
    )
