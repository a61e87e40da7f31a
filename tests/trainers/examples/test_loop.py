"""The shared loop in processes of its own."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

import pytest

from support.examples import PACKAGE, SET_UP, TINY, Run, arguments, loop_story, steps
from support.trainers import Event, of_kind, read_events

pytestmark = pytest.mark.slow

# Left alone, JAX's CPU collectives listen on the address of the host's name.
ON_LOOPBACK = """
import functools, runpy, sys
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@contextlib.contextmanager
def python(*argv, env, **settings):
    command = [sys.executable, *argv, *arguments(TINY | settings)]
    with subprocess.Popen(
        command, env=os.environ | env, stdout=subprocess.PIPE, text=True
    ) as child:
        watchdog = threading.Timer(240, child.kill)
        watchdog.start()
        try:
            yield child
        finally:
            watchdog.cancel()
            child.kill()


@pytest.fixture
def saving(settings, tmp_path):
    return settings | {"enable_checkpoint_cloud_logger": True, "checkpoint_dir": tmp_path / "saved"}


def test_it_resumes_from_the_newest_checkpoint_after_a_kill(example, quick_compiles, saving, path):
    saving |= {"steps": 30, "checkpoint_period": 10}
    killed = Run(0, "")
    with python(
        "-m", f"{PACKAGE}.pretrain", env=quick_compiles, hang_at_step=25, **saving
    ) as child:
        for line in child.stdout:
            killed.out += line
            if '"hang"' in line:
                break
    assert child.returncode == -9
    resumed = example("pretrain", **saving)

    assert list(killed.by_step()) == list(range(25))
    assert list(resumed.by_step()) == list(range(20, 30))
    # Weights, optimizer and data all carry on, so the repeated steps repeat their losses.
    assert resumed.by_step()[24] == pytest.approx(killed.by_step()[24], rel=1e-4)

    events = read_events(path)
    assert loop_story(events) == [
        *(*SET_UP, "TRAINING_PREP_END"),
        *(*steps(10), "CHECKPOINT_SAVE", *steps(10, 20), "CHECKPOINT_SAVE", *steps(20, 26)),
        *(*SET_UP, "CHECKPOINT_RESTORE", "TRAINING_PREP_END"),
        *(*steps(20, 30), "CHECKPOINT_SAVE", "SUCCEEDED"),
    ]
    assert [each.step for each in of_kind(events, Event.STEP_DONE)][-10:] == list(range(20, 30))
    starts = of_kind(events, Event.STEP_START)[26:]
    for line, event in zip(resumed.lines[1:-1], starts, strict=True):
        assert line["started"] <= event.time_micros / 1e6 <= line["started"] + line["seconds"]


def test_two_processes_train_one_model_and_report_it_once(
    example, base, quick_compiles, saving, path
):
    """One process starts the job, two carry it on, and one finishes it."""
    recipe = {"base_checkpoint_dir": base}
    alone = example("sft", steps=15, **recipe).by_step()
    example("sft", steps=5, **recipe, **saving)

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = quick_compiles | {"JAX_COORDINATOR_BIND_ADDRESS": address}
    command = ["-c", ON_LOOPBACK, f"{PACKAGE}.sft"]
    together = {"distributed": True, "coordinator_address": address, "num_processes": 2}
    together |= recipe | saving | {"steps": 10}
    with (
        python(*command, env=env, process_id=0, **together) as first,
        python(*command, env=env, process_id=1, **together) as second,
    ):
        for child in (first, second):
            # Gloo prints lines of its own.
            out = "".join(line for line in child.stdout if line.startswith("{"))
            losses = Run(child.wait(), out).by_step()
            assert losses == pytest.approx({step: alone[step] for step in range(5, 10)}, rel=1e-3)

    finished = example("sft", steps=15, **recipe, **saving)
    assert finished.by_step()[14] == pytest.approx(alone[14], rel=1e-3)
    with_base = [*SET_UP, "CHECKPOINT_RESTORE"]
    resuming = [*with_base, "CHECKPOINT_RESTORE", "TRAINING_PREP_END"]
    assert loop_story(read_events(path)) == [
        *(*with_base, "TRAINING_PREP_END", *steps(5), "CHECKPOINT_SAVE", "SUCCEEDED"),
        *(*resuming, *steps(5, 10), "CHECKPOINT_SAVE", "SUCCEEDED"),
        *(*resuming, *steps(10, 15), "CHECKPOINT_SAVE", "SUCCEEDED"),
    ]
