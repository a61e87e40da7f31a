"""Real JAX loops on the CPU, held to their own timing. Each runs in a process of its own."""

import json
import textwrap

import pytest

from support.commands import goodstream
from support.launched import snapshots
from support.trainers import Event, of_kind, read_events, run_trainer

DATA, COMPILE = "DATA_LOADING_SYNC", "PROGRAM_STARTUP"

# `own` adds up the seconds that the loop itself measured.
PRELUDE = """
import collections, contextlib, functools, json
import jax, jax.numpy as jnp, numpy as np

@functools.partial(jax.jit, donate_argnums=0)
def train_step(weights, batch):
    weights = jax.lax.fori_loop(0, 60, lambda _, w: jnp.tanh(w @ w) + batch.mean(), weights)
    return weights, weights.mean()

@contextlib.contextmanager
def timed(name):
    began = time.perf_counter()
    yield
    own[name] += time.perf_counter() - began

def loading():
    return maybe_record_goodput(recorder, GoodputEvent.DATA_LOADING)

own, batch = collections.Counter(), np.ones(8, "float32")
weights, loss = jax.block_until_ready(train_step(jnp.ones((400, 400)), batch))
with goodput_job(config) as recorder, timed("elapsed"):
    for step in range(40):
{body}
    loss.block_until_ready()
print(json.dumps(own, separators=(",", ":")))
"""


def run_loop(body, path):
    """The loop's own shares of its time in percent, and the snapshot."""
    script = PRELUDE.format(body=textwrap.indent(textwrap.dedent(body), " " * 8))
    status, (printed,) = run_trainer(script, path)
    assert status == 0
    own = json.loads(printed)
    (snapshot,) = snapshots(path)
    assert (snapshot["state"], snapshot["cumulative"]["steps_completed"]) == ("finished", 40)
    return {name: 100 * seconds / own["elapsed"] for name, seconds in own.items()}, snapshot


def share(snapshot, cause):
    whole = snapshot["cumulative"]
    return 100 * whole["badput_seconds"].get(cause, 0) / whole["elapsed_seconds"]


@pytest.mark.parametrize(
    "result",
    [
        "recorder.record_step_result(step, loss)",
        "recorder.record_step_result(step, {'w': weights})",
        "pass",
    ],
)
@pytest.mark.slow
@pytest.mark.clock
def test_a_host_that_runs_ahead_never_lets_the_device_idle(path, result):
    own, snapshot = run_loop(
        f"""
        recorder.record_step_start_time(step)
        weights, loss = train_step(weights, batch)
        {result}
        if step % 10 == 9:
            with timed("waiting"):
                float(loss)
        """,
        path,
    )
    whole = snapshot["cumulative"]
    assert own["waiting"] > 90
    assert whole["goodput_percent"] >= 95
    assert whole["step_seconds"] == pytest.approx(whole["elapsed_seconds"] / 40, rel=0.05)


@pytest.mark.slow
@pytest.mark.clock
def test_a_loop_that_is_starved_from_its_first_step(path):
    """The load looks at the last step only to time it."""
    own, snapshot = run_loop(
        """
        with loading():
            with timed("busy"):
                loss.block_until_ready()
            with timed("starved"):
                time.sleep(0.15)
        recorder.record_step_start_time(step)
        weights, loss = train_step(weights, batch)
        recorder.record_step_result(step, loss)
        """,
        path,
    )
    assert own["starved"] > 20
    assert share(snapshot, DATA) == pytest.approx(own["starved"], abs=5)
    assert snapshot["cumulative"]["goodput_percent"] == pytest.approx(own["busy"], abs=5)


@pytest.mark.slow
@pytest.mark.clock
@pytest.mark.parametrize("sleep", [0.005, 0.3], ids=["hidden", "starved"])
def test_waits_for_data_are_measured_without_results(path, sleep):
    """The loop times the device in a thread of its own."""
    own, snapshot = run_loop(
        f"""
        with loading():
            time.sleep({sleep})
        with timed("behind"):
            loss.block_until_ready()
        recorder.record_step_start_time(step)
        weights, loss = train_step(weights, batch)
        def time_it(loss):
            with timed("busy"):
                loss.block_until_ready()
        __import__("threading").Thread(target=time_it, args=[loss]).start()
        """,
        path,
    )
    whole = snapshot["cumulative"]
    assert (own["busy"] < 70) == (sleep > 0.1)
    assert whole["goodput_percent"] == pytest.approx(own["busy"], abs=6)
    assert not whole["goodput_is_upper_bound"]


@pytest.mark.parametrize("order", ["load, start", "start, load"])
def test_a_loop_with_no_accelerator_waits_for_all_of_its_loads(path, order):
    calls = {
        "start": "recorder.record_step_start_time(step)",
        "load": "recorder.record_data_loading_start_time(); began = time.time(); time.sleep(0.03); "
        "loading += time.time() - began; recorder.record_data_loading_end_time()",
    }
    first, second = (calls[name] for name in order.split(", "))
    status, (printed,) = run_trainer(
        f"""
        loading = 0
        with goodput_job(config) as recorder:
            for step in range(30):
                {first}
                {second}
                time.sleep(0.01)
        print(loading)
        """,
        path,
    )
    whole = snapshots(path)[0]["cumulative"]
    assert status == 0
    assert whole["badput_seconds"][DATA] == pytest.approx(float(printed), rel=0.1)
    assert not whole["goodput_is_upper_bound"]


@pytest.mark.slow
@pytest.mark.clock
def test_a_load_inside_the_step_holds_it_up(path):
    own, snapshot = run_loop(
        """
        recorder.record_step_start_time(step)
        with loading(), timed("starved"):
            time.sleep(0.1)
        with timed("busy"):
            weights, loss = jax.block_until_ready(train_step(weights, batch))
        recorder.record_step_result(step, loss)
        """,
        path,
    )
    assert share(snapshot, DATA) == pytest.approx(own["starved"], abs=5)
    assert snapshot["cumulative"]["goodput_percent"] == pytest.approx(own["busy"], abs=5)


@pytest.mark.slow
@pytest.mark.clock
def test_loads_that_are_hidden_behind_the_steps_cost_nothing(path):
    own, snapshot = run_loop(
        """
        recorder.record_step_start_time(step)
        with timed("busy"):
            weights, loss = train_step(weights, batch)
            recorder.record_step_result(step, loss)
            with loading(), timed("hidden"):
                time.sleep(0.015)
            loss.block_until_ready()
        """,
        path,
    )
    whole = snapshot["cumulative"]
    assert whole["goodput_percent"] == pytest.approx(own["busy"], abs=5)
    hidden = 100 * whole["data_loading_async_seconds"] / whole["elapsed_seconds"]
    assert hidden == pytest.approx(own["hidden"], abs=5)


@pytest.mark.slow
@pytest.mark.clock
def test_recompiling_in_the_middle_of_training_is_compilation_and_named(path):
    own, snapshot = run_loop(
        """
        recorder.record_step_start_time(step)
        with timed("dispatch"):
            weights, loss = train_step(weights, np.ones(8 + step // 10, "float32"))
        recorder.record_step_result(step, loss)
        with timed("busy"):
            loss.block_until_ready()
        """,
        path,
    )
    assert own["dispatch"] > 5
    assert share(snapshot, COMPILE) == pytest.approx(own["dispatch"], abs=5)
    assert snapshot["cumulative"]["goodput_percent"] == pytest.approx(own["busy"], abs=5)
    shown = " ".join(goodstream("replay", path).stdout.split())
    assert "recompiled train_step 3 times" in shown


@pytest.mark.slow
def test_jax_may_be_imported_after_the_job_has_started(path):
    script = """
        with goodput_job(config):
            assert "jax" not in sys.modules
            import jax
            jax.jit(lambda x: x + 1)(1.0)
        print(type(jax.monitoring.__loader__).__name__)
    """
    assert run_trainer(script, path) == (0, ["SourceFileLoader"])
    assert of_kind(read_events(path), Event.COMPILATION)


@pytest.mark.slow
def test_each_start_hears_a_compilation_once_though_the_listeners_were_cleared(path):
    script = """
        import jax
        for start in range(4):
            with goodput_job(config):
                if start == 3:
                    jax.monitoring.clear_event_listeners()
                now = time.time()
                stage = "/jax/core/compile/backend_compile_duration"
                jax.monitoring.record_event_time_span(stage, now, now + 0.01, fun_name="f")
            if start == 1:
                jax._src.monitoring.clear_event_listeners()
    """
    assert run_trainer(script, path) == (0, [])
    assert len(of_kind(read_events(path), Event.COMPILATION)) == 4


@pytest.mark.slow
def test_the_exit_status_is_the_trainers_though_a_result_is_still_awaited(path):
    script = PRELUDE.format(
        body=textwrap.indent(
            "weights, loss = train_step(weights, batch)\n"
            "recorder.record_step_result(step, loss)\n"
            "if step == 20: sys.exit(3)",
            " " * 8,
        )
    )
    assert run_trainer(script, path)[0] == 3
