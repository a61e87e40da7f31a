"""Exit, signals, fork and several hosts, each in real processes."""

import contextlib
import signal
import socket

import pytest

from support.trainers import (
    STEPS_THEN_WAITS,
    TOPIC,
    Event,
    FlakyTopic,
    of_kind,
    read_batches,
    read_events,
    run_trainer,
    story,
    trainer,
    wait_until,
)

PREEMPTED = ["JOB_START", 0, "PREEMPTION", "PREEMPTED"]


def test_the_end_arrives_when_the_process_exits_at_once(path):
    script = """
        recorder = create_goodput_recorder(config)
        recorder.record_job_start_time()
        recorder.record_job_end_time()
        os._exit(0)
    """
    assert run_trainer(script, path) == (0, [])
    assert story(read_events(path)) == ["JOB_START", "SUCCEEDED"]


@pytest.mark.parametrize(("last_line", "end"), [("1 / 0", ["FAILED"]), ("pass", [])])
def test_exit_flushes_a_job_that_recorded_no_end(path, last_line, end):
    script = f"""
        recorder = create_goodput_recorder(config)
        recorder.record_job_start_time()
        for step in range(3):
            recorder.record_step_start_time(step)
        {last_line}
    """
    run_trainer(script, path)
    assert story(read_events(path)) == ["JOB_START", 0, 1, 2, *end]


def test_a_start_is_sent_long_before_the_interval(path):
    script = "with goodput_job(config): time.sleep(600)"
    with trainer(script, path, M_GOODPUT_UPLOAD_INTERVAL_SECONDS="3600"):
        wait_until(lambda: story(read_events(path)) == ["JOB_START"])


def test_training_finishes_while_the_endpoint_stalls():
    script = """
        with goodput_job(config) as recorder:
            for step in range(1000):
                recorder.record_step_start_time(step)
        print("done")
    """
    with FlakyTopic("mute") as topic:
        env = {"PUBSUB_EMULATOR_HOST": topic.host, "M_GOODPUT_FLUSH_TIMEOUT_SECONDS": "0.3"}
        assert run_trainer(script, TOPIC, **env) == (0, ["done"])
        assert not topic.batches


def test_it_records_without_jax_beam_or_googles_cloud_packages(path):
    script = """
        with goodput_job(config) as recorder:
            recorder.record_step_start_time(0)
        heavy = ("jax", "orbax", "numpy", "apache_beam", "grpc", "google.cloud.", "google.pubsub")
        print(*[name for name in sys.modules if name.startswith(heavy)])
    """
    assert run_trainer(script, path) == (0, [])
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]


def test_sigterm_flushes_and_still_kills(path):
    with trainer(STEPS_THEN_WAITS, path) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert story(read_events(path)) == PREEMPTED


@pytest.mark.parametrize("place", ["before", "during set-up", "after the first step"])
def test_the_trainers_own_handler_runs_once_and_may_chain(path, place):
    script = f"""
        def install(place):
            def handle(number, frame):
                if callable(previous):
                    previous(number, frame)
                print("handled")

            if place == {place!r}:
                previous = signal.signal(signal.SIGTERM, handle)

        install("before")
        with goodput_job(config) as recorder:
            install("during set-up")
            recorder.record_step_start_time(0)
            install("after the first step")
            signal.raise_signal(signal.SIGTERM)
            recorder.record_step_start_time(1)
        print(signal.getsignal(signal.SIGTERM).__name__)
    """
    assert run_trainer(script, path) == (0, ["handled", "handle"])
    assert story(read_events(path)) == ["JOB_START", 0, "PREEMPTION", 1, "PREEMPTED"]


def test_events_are_out_before_a_handler_that_exits_at_once(path):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        with goodput_job(config) as recorder:
            recorder.record_step_start_time(0)
            signal.raise_signal(signal.SIGTERM)
    """
    assert run_trainer(script, path) == (7, [])
    assert story(read_events(path)) == PREEMPTED[:-1]


def test_forked_workers_do_not_speak_for_the_job(path):
    script = """
        import multiprocessing

        with goodput_job(config) as recorder:
            recorder.record_step_start_time(0)
            recorder.record_step_start_time(1)
            for _ in range(10):
                worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
                worker.start()
                worker.terminate()
                worker.join()
                assert worker.exitcode == -signal.SIGTERM
            if os.fork() == 0:
                sys.exit()
            os.wait()
            recorder.record_step_start_time(2)
    """
    assert run_trainer(script, path) == (0, [])
    assert story(read_events(path)) == ["JOB_START", 0, 1, 2, "SUCCEEDED"]


def test_parent_and_child_both_publish_to_a_topic_after_a_fork():
    script = """
        with goodput_job(config) as recorder:
            assert recorder.flush(60)
            if os.fork() == 0:
                recorder.record_step_start_time(0)
                os._exit(0 if recorder.flush(60) else 1)
            assert os.wait()[1] == 0
            recorder.record_step_start_time(1)
    """
    with FlakyTopic() as topic:
        assert run_trainer(script, TOPIC, PUBSUB_EMULATOR_HOST=topic.host) == (0, [])
    assert story(topic.events()) == ["JOB_START", 0, 1, "SUCCEEDED"]


def test_of_four_identical_processes_only_the_first_publishes(path):
    script = """
        with maybe_monitor_goodput(config), goodput_job(config) as recorder:
            recorder.record_step_start_time(os.environ["RANK"])
            assert recorder.flush(60)
    """
    with contextlib.ExitStack() as stack:
        env = {"WORLD_SIZE": "4", "M_MONITOR_GOODPUT": "true"}
        hosts = [stack.enter_context(trainer(script, path, RANK=rank, **env)) for rank in "0123"]
        assert [host.wait() for host in hosts] == [0] * 4
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]


@pytest.mark.slow
def test_two_jax_processes_count_once_and_jax_still_hears_of_preemption(path):
    script = """
        import itertools
        import jax
        from jax.experimental import multihost_utils

        address, index = sys.argv[1], int(sys.argv[2])
        with goodput_job(config) as recorder:
            assert not recorder.flush(60), "published before the rank was known"
            # This fails if anything has initialised JAX.
            jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
            recorder.record_step_start_time(index)
            signal.raise_signal(signal.SIGTERM)
            for step in itertools.count():
                if multihost_utils.reached_preemption_sync_point(step):
                    break
                time.sleep(0.01)
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with trainer(script, path, address, 0) as first, trainer(script, path, address, 1) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert story(read_events(path)) == PREEMPTED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "first_line"),
    [("SLURM_PROCID", "sys.modules['mpi4py.MPI'] = sys"), ("OMPI_COMM_WORLD_RANK", "")],
)
def test_only_mpis_first_rank_publishes(path, variable, first_line):
    script = f"""
        {first_line}
        with goodput_job(config) as recorder: recorder.record_step_start_time(0)
    """
    for rank in (1, 0, 2):
        assert run_trainer(script, path, **{"SLURM_PROCID": "0", variable: str(rank)})[0] == 0
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]
    (start,) = of_kind(read_events(path), Event.JOB_START)
    assert (start.process.HasField("rank"), start.process.host) == (True, socket.gethostname())


@pytest.mark.parametrize(
    "first_line", ["", pytest.param("import jax; jax.devices()", marks=pytest.mark.slow)]
)
def test_a_slurm_task_that_joins_no_others_is_recorded(path, first_line):
    script = f"""
        {first_line}
        with goodput_job(config) as recorder: recorder.record_step_start_time(0)
    """
    assert run_trainer(script, path, SLURM_PROCID="1") == (0, [])
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]


@pytest.mark.parametrize(
    ("in_child", "end"),
    [
        ("recorder.record_job_start_time(); loop()", []),
        ("recorder.record_job_start_time(); loop(); 1 / 0", ["FAILED"]),
    ],
)
def test_a_loop_in_a_multiprocessing_child_loses_no_step(in_child, end):
    script = f"""
        import multiprocessing

        def train():
            recorder = create_goodput_recorder(config)
            def loop():
                for step in range(40):
                    recorder.record_step_start_time(step)
            {in_child}

        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
    """
    with FlakyTopic() as topic:
        assert run_trainer(script, TOPIC, PUBSUB_EMULATOR_HOST=topic.host)[0] == 0
    assert story(topic.events()) == ["JOB_START", *range(40), *end]


@pytest.mark.parametrize(
    ("handler", "status", "end"),
    [
        ("SIG_DFL", -signal.SIGHUP, ["PREEMPTION", "PREEMPTED"]),
        ("SIG_IGN", 0, ["SUCCEEDED"]),
    ],
)
def test_a_hang_up_loses_no_step_and_does_what_it_would_have(path, handler, status, end):
    script = f"""
        signal.signal(signal.SIGHUP, signal.{handler})
        with goodput_job(config) as recorder:
            for step in range(40):
                recorder.record_step_start_time(step)
            signal.raise_signal(signal.SIGHUP)
    """
    assert run_trainer(script, path)[0] == status
    assert story(read_events(path)) == ["JOB_START", *range(40), *end]


def test_sigkill_loses_no_step_that_is_moments_old_with_a_file(path):
    script = """
        with goodput_job(config) as recorder:
            for step in range(80):
                recorder.record_step_start_time(step)
                time.sleep(0.002)
            time.sleep(1)
            signal.raise_signal(signal.SIGKILL)
    """
    assert run_trainer(script, path)[0] == -signal.SIGKILL
    assert story(read_events(path)) == ["JOB_START", *range(80)]


def test_each_process_signs_its_events_though_all_are_seeded_alike(path):
    script = """
        import random
        random.seed(0)
        with goodput_job(config): pass
    """
    for _ in range(2):
        run_trainer(script, path)
    assert len({batch.start_id for batch in read_batches(path)} - {0}) == 2
