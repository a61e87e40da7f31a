"""A recipe for torchtitan, with a tiny Llama, and what its own `train` needs to run on a CPU.

It knows nothing of goodstream, and prints its own timers.
"""

import hashlib
import importlib
import json
import os
import runpy
import sys
import time
from dataclasses import dataclass
from types import SimpleNamespace

import tokenizers
import torch
import torch.distributed.fsdp
import torch.distributed.pipelining
from forked import parser, run_in_forks, say, wait_to_be_killed

parser.add_argument("--async-mode", default="disabled")
options = parser.parse_args()
TOKENS, STEP_SECONDS, LOAD_SECONDS = 32, 0.2, 0.02


def pretend_that_a_cpu_is_a_gpu():
    """torchtitan asks its device for the state of its memory."""
    torch._utils._get_available_device_type = lambda: "cpu"
    vars(torch.cpu).update(
        get_device_name=lambda device: "CPU",
        get_device_properties=lambda device: SimpleNamespace(total_memory=2**30),
        memory_stats=lambda device: {},
        reset_peak_memory_stats=lambda: None,
        empty_cache=lambda: None,
        current_device=lambda: 0,
    )
    # Gloo cannot scale as it sums. So gradients are averaged, which Adam does not mind.
    torch.distributed.fsdp.FSDPModule.set_gradient_divide_factor = lambda module, factor: None


def pretend_that_torch_is_2_15():
    """torchtitan 0.4 wants that version, of which the tests have no build for CPUs."""
    fsdp = torch.distributed.fsdp
    policy, fully_shard = fsdp.MixedPrecisionPolicy, fsdp.fully_shard

    def shard(module, mesh, dp_mesh_dims=None, **rest):
        return fully_shard(module, mesh=mesh[dp_mesh_dims.shard] if dp_mesh_dims else mesh, **rest)

    shard.state = fully_shard.state
    fsdp.fully_shard = shard
    fsdp.MixedPrecisionPolicy = lambda param_dtype_override_fn, **rest: policy(**rest)
    vars(torch.distributed.pipelining).update(
        analyze_pipeline_activation_liveness=None, PipelineStageInfo=None
    )
    torch.distributed.set_timeout = torch.distributed.distributed_c10d._set_pg_timeout


def write_text_and_tokenizer(folder):
    folder.mkdir(parents=True, exist_ok=True)
    words = ["<s>", "</s>", *map(str, range(60))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    rows = (" ".join(str(row * at % 60) for at in range(20)) for row in range(80))
    (folder / "text.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))


def tiny():
    from torchtitan.components import data
    from torchtitan.components.checkpointer import CheckpointManager
    from torchtitan.components.data.text_datasets import TextProcessor
    from torchtitan.components.loss import CrossEntropyLoss
    from torchtitan.components.optim import AdamW, LRSchedulersContainer, Optim, OptimizersContainer
    from torchtitan.components.validator import Validator
    from torchtitan.config import TrainingConfig
    from torchtitan.config.configs import DebugConfig
    from torchtitan.config.parallelism import ParallelismConfig
    from torchtitan.models.common.attention.attention import InnerAttention
    from torchtitan.models.llama3 import build_model_config
    from torchtitan.trainer import Trainer

    class Attention(InnerAttention):
        """Its own kinds have no backward pass on a CPU. This one pads a step by sleeping."""

        @dataclass(kw_only=True, slots=True)
        class Config(InnerAttention.Config):
            pass

        def __init__(self, config):
            super().__init__()

        def forward(self, q_THK, k_THK, v_THV, **ignored):
            time.sleep(options.pace * STEP_SECONDS / 2)
            heads = (each.transpose(0, 1) for each in (q_THK, k_THK, v_THV))
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(*heads, is_causal=True).transpose(0, 1)

    class SlowLoader(data.GrainDataLoader):
        @dataclass(kw_only=True, slots=True)
        class Config(data.GrainDataLoader.Config):
            pass

        def __iter__(self):
            batches = super().__iter__()
            while True:
                began = time.time()
                time.sleep(options.pace * LOAD_SECONDS)
                if (batch := next(batches, None)) is None:
                    return
                self.seconds += time.time() - began
                yield batch

        seconds = 0

    class TimedValidator(Validator):
        @dataclass(kw_only=True, slots=True)
        class Config(Validator.Config):
            pass

        def validate(self, *args):
            began = time.time()
            super().validate(*args)
            say(eval=time.time() - began)

    class TimedTrainer(Trainer):
        @dataclass(kw_only=True, slots=True)
        class Config(Trainer.Config):
            pass

        def train_step(self, batches):
            step = self.engine.num_completed_steps
            if step == options.stop_at:
                self.engine.checkpointer.maybe_wait_for_saving()
                wait_to_be_killed()
            began, self.dataloader.seconds = time.time(), 0
            super().train_step(batches)
            loading = self.dataloader.seconds
            say(step=step, at=began, work=time.time() - began - loading, data=loading)

        def train(self):
            super().train()
            weights = (each.full_tensor() for each in self.engine.model_parts[0].parameters())
            digest = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in weights))
            say(result=digest.hexdigest(), flops_per_token=self.engine.num_flops_per_token)

    assets = options.folder / f"assets-{os.environ['RANK']}"
    write_text_and_tokenizer(assets)
    text = data.SingleDatasetConfig(
        source=data.IndexedJsonlSource.Config(patterns=(str(assets / "text.jsonl"),)),
        processor=TextProcessor.Config(),
    )
    packed = data.ConcatThenSplitPackingConfig(dataset=text)
    parallelism = ParallelismConfig()
    model = build_model_config(
        "debugmodel", seq_len=TOKENS, attn_backend="flex", parallelism=parallelism
    )
    model.local_compile_regions, model.layers = [], model.layers[:1]
    attention = model.layers[0].attention
    attention.inner_attention = Attention.Config(
        sharding_config=attention.inner_attention.sharding_config
    )
    return TimedTrainer.Config(
        model=model,
        loss=CrossEntropyLoss.Config(global_vocab_size=model.vocab_size),
        hf_assets_path=str(assets),
        dump_folder=str(options.folder / "llama" / "outputs"),
        optim=Optim.Config(
            optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=1e-3)]),
            lr_scheduler=LRSchedulersContainer.Config(warmup_steps=2),
        ),
        training=TrainingConfig(
            steps=options.steps,
            max_context_length=TOKENS,
            num_tokens_per_microbatch_per_dp_rank=TOKENS,
            num_tokens_per_train_step=2 * TOKENS * int(os.environ["WORLD_SIZE"]),
            mixed_precision_param="float32",
        ),
        parallelism=parallelism,
        dataloader=SlowLoader.Config(dataset=packed),
        validator=TimedValidator.Config(
            freq=15, steps=3, dataloader=SlowLoader.Config(dataset=packed)
        ),
        checkpointer=CheckpointManager.Config(interval=10, async_mode=options.async_mode),
        activation_remat=None,
        debug=DebugConfig(seed=0),
    )


def out_of_data():
    config = tiny()
    config.dataloader.repeat, config.training.steps = False, 1000
    config.training.num_tokens_per_train_step = 8 * TOKENS
    config.checkpointer = config.validator = None
    return config


def unknown_version():
    from torchtitan.trainer import Trainer

    train = Trainer.train

    def without_a_folder(trainer):
        del trainer.config.dump_folder
        train(trainer)

    Trainer.train = without_a_folder
    return tiny()


def train(recipe):
    sys.modules["recipe"] = sys.modules[__name__]
    sys.argv[1:] = "--module=recipe", f"--config={recipe}"
    runpy.run_module("torchtitan.train", run_name="__main__")


def train_case(name):
    options.folder /= name
    train(name)


if __name__ == "__main__":
    torch.set_num_threads(1)
    pretend_that_a_cpu_is_a_gpu()
    pretend_that_torch_is_2_15()
    if options.cases:
        importlib.import_module("torchtitan.trainer")
        run_in_forks(train_case, options.cases, options.folder)
    else:
        train("tiny")
