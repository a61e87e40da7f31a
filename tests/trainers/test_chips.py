"""The chips of a job that does not set them. Stand-ins play the frameworks' accelerators."""

import sys
from types import SimpleNamespace

import pytest

from goodstream.trainers import goodput_job
from support.launched import run, snapshots, under_exec
from support.trainers import Event, of_kind, read_events, run_trainer

TWO_NODES = "SLURM_JOB_NUM_NODES=2 SLURM_GPUS_ON_NODE=2"


def announced(path):
    settings = of_kind(read_events(path), Event.SETTINGS)[-1].settings
    return settings.chips, settings.accelerator_type


@pytest.mark.parametrize(
    ("variables", "chips"),
    [
        ("RANK=0 WORLD_SIZE=8 CUDA_VISIBLE_DEVICES=0,1", 0),
        ("SLURM_JOB_NUM_NODES=2 SLURM_NTASKS=2", 0),
        (TWO_NODES, 4),
        (f"{TWO_NODES} SLURM_GPUS=3", 3),
        (f"{TWO_NODES} SLURM_GPUS=4 SLURM_STEP_NUM_NODES=1", 2),
        (f"{TWO_NODES} GOODSTREAM_CHIPS=1", 1),
        ("SLURM_NNODES=2 SLURM_GPUS_PER_NODE=a100:8", 16),
        ("SLURM_GPUS_ON_NODE=many", 0),
        ("TPU_TOPOLOGY=2x2x4 MEGASCALE_NUM_SLICES=2", 32),
    ],
)
def test_the_schedulers_variables(settings, path, monkeypatch, variables, chips):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(0)
    assert announced(path) == (chips, "")


def test_each_start_under_exec_has_its_own_count(path):
    for gpus in 2, 8:
        run(*under_exec(path), "false", status=1, env={"SLURM_GPUS_ON_NODE": str(gpus)})
        assert snapshots(path)[0]["settings"]["chips"] == gpus


def test_jax_counts_all_hosts_chips_once_it_is_up_and_again_at_a_restart(
    settings, path, monkeypatch
):
    devices = []
    backends = SimpleNamespace(
        backends_are_initialized=lambda: bool(devices),
        devices=lambda: devices,
        process_count=lambda: 1,
    )
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", backends)
    cores = [SimpleNamespace(platform="tpu", device_kind="TPU v3", core_on_chip=n) for n in (0, 1)]
    for chips in 4, 16:
        with goodput_job(settings) as recorder:
            devices[:] = cores * chips
            recorder.record_step_start_time(0)
        assert announced(path) == (chips, "TPU v3")


@pytest.mark.parametrize(
    ("ranks", "used", "chips"), [(1, {3}, 1), (1, {0, 1, 2, 3}, 4), (16, {0}, 16), (16, set(), 0)]
)
def test_torch_counts_the_gpus_in_use(settings, path, monkeypatch, ranks, used, chips):
    cuda = SimpleNamespace(
        is_initialized=lambda: bool(used),
        device_count=lambda: 8,
        memory_reserved=lambda index: 2**20 * (index in used),
        get_device_name=lambda index: "H100",
    )
    distributed = SimpleNamespace(
        is_available=lambda: True, is_initialized=lambda: ranks > 1, get_world_size=lambda: ranks
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, distributed=distributed))
    with goodput_job(settings) as recorder:
        recorder.record_step_start_time(0)
    assert announced(path) == (chips, "H100" if chips else "")


@pytest.mark.slow
def test_real_jax_is_not_started_and_its_cpus_are_no_chips(path):
    script = """
        import jax
        with goodput_job(config) as recorder:
            recorder.record_step_start_time(0)
            recorder.flush()
            # This fails once JAX has started.
            jax.config.update("jax_num_cpu_devices", 4)
            print(jax.device_count())
    """
    assert run_trainer(script, path) == (0, ["4"])
    assert announced(path) == (0, "")
