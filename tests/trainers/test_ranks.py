"""Ranks' own times, as a loop gives them and as they are measured in JAX."""

import socket
import sys
import threading
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from goodstream.trainers import goodput_job
from goodstream.trainers.events import this_host
from support.launched import run, snapshots, under_exec
from support.trainers import Event, of_kind, read_events, run_trainer, trainer, wait_until

MINUTE = 60 * (int(time.time()) // 60 - 10)


def at(seconds):
    return datetime.fromtimestamp(MINUTE + seconds, UTC)


def summaries(path):
    return [each.rank_times for each in of_kind(read_events(path), Event.RANK_TIMES)]


def named(job):
    return [(each["rank"], each["phase"]) for each in job["stragglers"]]


def test_one_process_speaks_for_all_ranks_in_a_summary_a_minute(settings, path):
    with goodput_job(settings) as recorder:
        recorder.record_job_start_time(at(0))
        for step in range(120):
            recorder.record_step_start_time(step, at(step))
            for rank in range(3):
                recorder.record_rank_time(step, rank, 0.5, host=f"host-{rank}", data_seconds=0.1)
            recorder.record_rank_time(step, 3, 0.9, host="host-3", data_seconds=0.5)
    sent = summaries(path)
    assert [(*each.ranks, *each.steps) for each in sent] == 2 * [(rank, 60) for rank in range(4)]
    assert (*sent[3].own_micros, *sent[3].data_micros) == (54_000_000, 30_000_000)
    assert len({tuple(each.sample_steps) for each in sent}) == 2
    (job,) = snapshots(path)
    (straggler,) = job["stragglers"]
    assert (straggler["rank"], straggler["host"], straggler["phase"]) == (3, "host-3", "data")
    assert straggler["lost_seconds"] == pytest.approx(120 * 0.4)


@pytest.mark.parametrize(
    "bad",
    [
        {"step": -1},
        {"step": None},
        {"rank": -1},
        {"rank": 2**31},
        {"rank": "first"},
        {"seconds": -0.1},
        {"seconds": float("nan")},
        {"seconds": float("inf")},
        {"seconds": None},
        {"data_seconds": float("nan")},
        {"data_seconds": "long"},
    ],
    ids=str,
)
def test_a_bad_value_costs_its_call_and_one_warning(settings, path, caplog, bad):
    good = {"step": 0, "rank": 0, "seconds": 0.5}
    with goodput_job(settings) as recorder:
        for values in good | bad, good, good | bad:
            recorder.record_rank_time(**values)
    assert [(*each.steps, *each.own_micros) for each in summaries(path)] == [(1, 500_000)]
    assert len(caplog.records) == 1


@pytest.mark.parametrize(("data_seconds", "micros"), [(-1, 0), (2, 500_000)])
def test_the_wait_for_data_is_a_part_of_the_own_time(settings, path, data_seconds, micros):
    with goodput_job(settings) as recorder:
        recorder.record_rank_time(0, 0, 0.5, data_seconds=data_seconds)
    assert summaries(path)[0].data_micros == [micros]


def test_threads_that_each_speak_for_a_rank_lose_no_step(settings, path):
    def speak(rank):
        for step in range(2_000):
            recorder.record_rank_time(step, rank, 0.001)

    with goodput_job(settings) as recorder:
        threads = [threading.Thread(target=speak, args=[rank]) for rank in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    micros = Counter()
    for each in summaries(path):
        micros[each.ranks[0]] += each.own_micros[0]
    assert micros == dict.fromkeys(range(4), 2_000_000)


def test_a_period_that_no_step_ends_is_sent_all_the_same(settings, path, monkeypatch):
    monotonic = time.monotonic
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(0)
        recorder.record_rank_time(0, 0, 0.5)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 61)
        wait_until(lambda: summaries(path))


def test_a_follower_sends_its_summary_and_nothing_else(path):
    script = """
        with goodput_job(config) as recorder:
            recorder.record_step_start_time(0)
            recorder.record_rank_time(0, 1, 0.5)
            recorder.record_rank_time(0, 2, 0.5)
    """
    assert run_trainer(script, path, RANK="1", LOCAL_RANK="1", WORLD_SIZE="3") == (0, [])
    assert {each.kind for each in read_events(path)} == {Event.RANK_TIMES}
    assert [(*each.ranks, *each.hosts) for each in summaries(path)] == [(1, this_host()), (2, "")]


@pytest.mark.parametrize("is_launcher_a_rank", [False, True])
def test_under_the_launcher_a_followers_summary_arrives_too(path, is_launcher_a_rank):
    script = """if True:
        from goodstream.trainers import goodput_job
        with goodput_job({"run_name": "job"}) as recorder:
            recorder.record_step_start_time(0)
            recorder.record_rank_time(0, 1, 0.5)
    """
    rank = ["env", "RANK=1", "LOCAL_RANK=1", "WORLD_SIZE=2"]
    before = rank + under_exec(path) if is_launcher_a_rank else under_exec(path) + rank
    run(*before, sys.executable, "-c", script)
    assert [(*each.ranks, *each.own_micros) for each in summaries(path)] == [(1, 500_000)]


TWO_JAX_PROCESSES = """
    from functools import partial
    import jax
    from jax._src.lib import _jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    address, rank = sys.argv[1], int(sys.argv[2])
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    by_rank = NamedSharding(Mesh(jax.devices(), "ranks"), PartitionSpec("ranks"))
    batch = jax.make_array_from_process_local_data(by_rank, jax.numpy.ones((1, 200, 200)))
    train = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x @ x / 200, x).sum())

    def job(name, loading=0, preparing=0, saving=0, gives_results=True):
        '''Only rank 1 takes those seconds.'''
        with goodput_job(config.model_copy(update={"run_name": name})) as recorder:
            for step in range(30):
                recorder.record_step_start_time(step)
                recorder.record_data_loading_start_time()
                time.sleep(rank * loading)
                recorder.record_data_loading_end_time()
                time.sleep(rank * preparing)
                loss = train(batch)
                if gives_results:
                    recorder.record_step_result(step, loss)
                float(loss)
                if rank and saving and step % 2:
                    recorder.record_custom_badput_event_start_time(None, "save")
                    time.sleep(saving)
                    recorder.record_custom_badput_event_end_time(None, "save")

    job("loading", loading=0.1)
    job("loading-without-results", loading=0.1, gives_results=False)
    job("preparing", preparing=0.1)
    job("saving", saving=0.1)
"""


@pytest.mark.slow
def test_of_two_jax_processes_the_one_whose_host_is_late_is_named(path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    script = TWO_JAX_PROCESSES
    with trainer(script, path, address, 0) as first, trainer(script, path, address, 1) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert {job["job"]: named(job) for job in snapshots(path)} == {
        "loading": [(1, "data")],
        "loading-without-results": [(1, "data")],
        "preparing": [(1, "compute")],
        "saving": [],
    }
