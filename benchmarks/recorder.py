"""What recording costs a trainer, beside ml-goodput-measurement's recorder writing to memory."""

import os
import statistics
import tempfile
import time
from types import SimpleNamespace

from measure import Targets
from ml_goodput_measurement.src.goodput import GoodputRecorder

from goodstream.trainers import GoodputConfig, goodput_job
from support.services.local_mode import up

BURST_STEPS = 1_000
STEPS_PER_SECOND = 100
STEADY_SECONDS = 60


def microseconds_a_step(recorder):
    started = time.thread_time()
    for step in range(BURST_STEPS):
        recorder.record_step_start_time(step)
    return 1e6 * (time.thread_time() - started) / BURST_STEPS


def on_the_training_thread(config, targets):
    memory = SimpleNamespace(write_cloud_logging_entry=[].append)
    theirs = GoodputRecorder("job", "log", logging_enabled=True, cloud_logger=memory)
    with goodput_job(config) as ours:
        rounds = [[microseconds_a_step(each) for each in (ours, theirs)] for _ in range(41)]
    our_cost, their_cost = (sorted(costs)[20] for costs in zip(*rounds, strict=True))
    print(f"a step: {our_cost:.2f} microseconds, and {their_cost:.2f} with the library")
    targets.at_most("recording a step, against the library", our_cost / their_cost, 1)


def with_results(config, targets):
    """Real JAX results that are not ready yet, which is the costlier case."""
    import jax

    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 40, lambda _, y: jax.numpy.tanh(y @ y), x).sum())
    matrix = jax.numpy.ones((400, 400))
    slow(matrix).block_until_ready()

    def microseconds(steps):
        """The clock's thread is asleep at first, so that each call of this has to wake it."""
        loss = slow(matrix)
        started = time.thread_time_ns()
        for step in range(steps):
            recorder.record_step_start_time(step)
            recorder.record_step_result(step, loss)
        spent = time.thread_time_ns() - started
        assert not loss.is_ready()
        loss.block_until_ready()
        time.sleep(0.01)
        return spent / 1000 / steps

    with goodput_job(config) as recorder:
        burst, alone = (
            statistics.median(microseconds(n) for _ in range(41)) for n in (BURST_STEPS, 1)
        )
    targets.at_most("a step with its result", burst, 5, " microseconds")
    print(f"one such step alone, with cold caches and a thread to wake: {alone:.0f} microseconds")


def in_the_background(config, targets):
    with goodput_job(config) as recorder:
        # Importing the Pub/Sub client and connecting happen once.
        recorder.flush()
        started, process, thread = time.monotonic(), time.process_time(), time.thread_time()
        for step in range(STEPS_PER_SECOND * STEADY_SECONDS):
            recorder.record_data_loading_start_time()
            recorder.record_data_loading_end_time()
            recorder.record_step_start_time(step)
            recorder.record_step_result(step, None)
            time.sleep(max(started + step / STEPS_PER_SECOND - time.monotonic(), 0))
        assert recorder.flush()
        others = (time.process_time() - process) - (time.thread_time() - thread)
        share = 100 * others / (time.monotonic() - started)
    targets.at_most("all other threads at 100 steps a second", share, 1, "% of a core")


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder, up(folder) as services:
        os.environ.update(services.env, JAX_PLATFORMS="cpu")
        config = GoodputConfig(run_name="benchmark", enable_goodput_recording=True)
        on_the_training_thread(config, targets)
        with_results(config, targets)
        in_the_background(config, targets)
    targets.exit()
