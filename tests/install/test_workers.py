"""What a Dataflow worker does with a staged job, in an environment that starts with Beam alone."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from support.services.dataflow import BUCKET, SUBSCRIPTION, DataflowService

CHECKOUT = Path(__file__).parents[2]

UNPICKLE = """
import sys
from pathlib import Path

from apache_beam.internal import pickler
from apache_beam.portability.api import beam_runner_api_pb2 as api
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.transforms.core import DoFnInfo

components = api.Pipeline.FromString(Path("pipeline.pb").read_bytes()).components
context = PipelineContext(components)
for coder in components.coders:
    context.coders[coder]
for step in components.transforms.values():
    if step.spec.urn == "beam:transform:pardo:v1":
        info = DoFnInfo.from_runner_api(api.ParDoPayload.FromString(step.spec.payload).do_fn, None)
        print(step.unique_name, type(pickler.loads(info.serialized_dofn_data())[0]).__module__)
assert sys.modules["goodstream.pipeline"].__file__.startswith(sys.prefix)
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The `bin` folder of a stand-in for Beam's container."""
    folder = tmp_path_factory.mktemp("image")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    beam = f"apache-beam[gcp]=={version('apache-beam')}"
    pins = ["--constraint", CHECKOUT / "requirements.lock"]
    run(folder / "bin/pip", "install", "--no-compile", *pins, beam, cwd=folder)
    return folder / "bin"


def stage(python, folder):
    folder.mkdir()
    with DataflowService(folder) as service:
        flags = [each for each in service.flags if not each.startswith("--requirements_cache")]
        command = ["run", "--subscription", SUBSCRIPTION, "--bucket", BUCKET, *flags]
        cache = f"--requirements_cache={folder.with_name('cache')}"
        run(python, "-m", "goodstream.cli", *command, cache, cwd=folder)
        assert len(service.jobs) == 1
    return folder


def boot_worker(image, staged):
    """With no index, as on a worker that has no route to one."""
    run(image / "pip", "uninstall", "--yes", "goodstream", "typer", "rich", cwd=staged)
    install = [image / "pip", "install", "--no-compile", "--no-index", "--find-links", staged]
    if (staged / "requirements.txt").exists():
        run(*install, "--requirement", "requirements.txt", cwd=staged)
    run(*install, *(staged / "extra_packages.txt").read_text().split(), cwd=staged)
    steps = run(image / "python", "-I", "-c", UNPICKLE, cwd=staged).splitlines()
    assert "SlideJobs/Keyed/Tick goodstream.pipeline.windows" in steps
    assert "WriteToMonitoring/Deliver goodstream.pipeline.sinks.outbox" in steps


def test_a_job_staged_from_a_checkout_loads_on_a_worker(image, tmp_path):
    boot_worker(image, stage(sys.executable, tmp_path / "staged"))


def test_a_job_staged_from_an_installed_wheel_loads_on_a_worker(image, tmp_path):
    run("git", "clone", CHECKOUT, "source", cwd=tmp_path)
    run(sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "source", cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(image / "pip", "uninstall", "--yes", "goodstream", cwd=tmp_path)
    pins = ["--constraint", CHECKOUT / "requirements.lock"]
    run(image / "pip", "install", "--no-compile", *pins, f"{wheel}[pipeline]", cwd=tmp_path)
    boot_worker(image, stage(image / "python", tmp_path / "staged"))
