"""A tiny MaxText job on CPU, and what its own log says."""

import re
from datetime import datetime
from pathlib import Path

PRE_TRAIN = ["-m", "maxtext.trainers.pre_train.train"]
ENVIRONMENT = {
    "DECOUPLE_GCLOUD": "TRUE",
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
    "NO_GCE_CHECK": "true",
    # Without bytecode, each start takes twice as long.
    "PYTHONDONTWRITEBYTECODE": "",
}
_TINY = {
    "run_name": "tiny",
    "hardware": "cpu",
    "skip_jax_distributed_system": True,
    "dataset_type": "synthetic",
    "attention": "dot_product",
    "dtype": "float32",
    "base_emb_dim": 64,
    "base_mlp_dim": 256,
    "base_num_decoder_layers": 2,
    "base_num_query_heads": 2,
    "base_num_kv_heads": 2,
    "head_dim": 32,
    "vocab_size": 512,
    "max_target_length": 128,
    "per_device_batch_size": 16,
    "log_config": False,
    "jax_cache_dir": "",
    "enable_checkpointing": False,
    # Without the launcher, these would have it look for Google Cloud.
    "enable_goodput_recording": False,
    "monitor_goodput": False,
}


def arguments(venv, output, config="base.yml", **settings):
    (configs,) = Path(venv).glob("lib/*/site-packages/maxtext/configs")
    settings = _TINY | {"base_output_directory": output} | settings
    return [str(configs / config), *(f"{name}={value}" for name, value in settings.items())]


def step_seconds(log):
    """By step, as MaxText timed it."""
    found = re.findall(r"completed step: (\d+), seconds: ([\d.]+)", log)
    return {int(step): float(seconds) for step, seconds in found}


def times_of(log, pattern):
    """When each line that matches was logged. The lines have no year, and are recent."""
    stamps = re.findall(rf"^[IWE](\d{{4}} [\d:.]+) .*{pattern}", log, re.MULTILINE)
    now = datetime.now()
    dated = [f"{now.year - (int(each[:2]) > now.month)}{each}" for each in stamps]
    return [datetime.strptime(each, "%Y%m%d %H:%M:%S.%f").timestamp() for each in dated]
