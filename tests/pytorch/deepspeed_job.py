"""Loops around DeepSpeed's engines, on CPUs. They know nothing of goodstream, and print timers."""

import hashlib
import os
import time
import warnings

import deepspeed
import torch
from deepspeed.pipe import PipelineModule
from forked import parser, run_in_forks, say, wait_to_be_killed

parser.add_argument("--local_rank", help="DeepSpeed's launcher gives it")
options = parser.parse_args()
BATCH, TOKENS, VOCABULARY, ACCUMULATION = 4, 8, 32, 2
STEP_SECONDS, LOAD_SECONDS, SAVES_APART = 0.2, 0.02, 10
ADAM = {"type": "Adam", "params": {"lr": 0.01, "torch_adam": True}}


class Text(torch.utils.data.Dataset):
    """Its rows begin at `first`, as a script's do once it has resumed."""

    def __init__(self, first, length):
        self._first, self._length, self.seconds = first, length, 0

    def __len__(self):
        return self._length

    def __getitems__(self, indices):
        began = time.time()
        time.sleep(options.pace * LOAD_SECONDS)
        steps = torch.tensor(indices)[:, None] + self._first + int(os.environ["RANK"])
        rows = steps * torch.arange(TOKENS) % VOCABULARY
        self.seconds += time.time() - began
        return [(row, row) for row in rows]


class Pause(torch.nn.Module):
    def forward(self, hidden):
        time.sleep(options.pace * STEP_SECONDS / ACCUMULATION)
        return hidden


def layers():
    torch.manual_seed(0)
    return [torch.nn.Embedding(VOCABULARY, 16), Pause(), torch.nn.Linear(16, VOCABULARY)]


def loss_of(logits, labels):
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*layers())

    def forward(self, input_ids, labels):
        return loss_of(self.layers(input_ids), labels)


def initialize(model, **config):
    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_accumulation_steps": ACCUMULATION,
        "optimizer": ADAM,
    } | config
    return deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]


def take_step(engine, batches):
    if isinstance(engine, deepspeed.PipelineEngine):
        return engine.train_batch(batches)
    for _ in range(ACCUMULATION):
        tokens, labels = next(batches)
        loss = engine(input_ids=tokens, labels=labels)
        engine.backward(loss)
        engine.step()
    return loss


def evaluate(engine):
    began, loader = time.time(), torch.utils.data.DataLoader(Text(0, 4 * BATCH), BATCH)
    if isinstance(engine, deepspeed.PipelineEngine):
        engine.eval_batch(iter(loader), num_micro_batches=len(loader))
    else:
        engine.eval()
        with torch.no_grad():
            for tokens, labels in loader:
                engine(input_ids=tokens, labels=labels)
        engine.train()
    say(eval=time.time() - began)


def train(engine, steps=options.steps):
    """From where the engine stands."""
    rows = BATCH * ACCUMULATION
    text = Text(rows * engine.global_steps, rows * steps)
    batches = iter(torch.utils.data.DataLoader(text, BATCH))
    while (step := engine.global_steps) < steps:
        if step == options.stop_at:
            wait_to_be_killed()
        began, text.seconds = time.time(), 0
        loss = take_step(engine, batches)
        say(step=step, at=began, work=time.time() - began - text.seconds, data=text.seconds)
        if engine.global_steps % SAVES_APART == 0:
            engine.save_checkpoint("saved")
            say(save=engine.global_steps)
        if engine.global_steps == 15:
            evaluate(engine)
    digest = hashlib.sha256(loss.detach().numpy().tobytes())
    with deepspeed.zero.GatheredParameters(list(engine.parameters())):
        for weights in engine.parameters():
            digest.update(weights.detach().numpy().tobytes())
    say(result=digest.hexdigest(), skipped=engine.skipped_steps)


def zero_3():
    """It calls the optimizer for each of its small groups of weights."""
    engine = initialize(Model(), zero_optimization={"stage": 3, "sub_group_size": 100})
    engine.load_checkpoint("saved")
    train(engine)


def skipped_steps():
    """The first gradients overflow, and so does the scaled loss."""
    # torch can compute in halves on any CPU, if slowly.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    half = {"enabled": True, "initial_scale_power": 24, "hysteresis": 1}
    train(initialize(Model(), zero_optimization={"stage": 2}, fp16=half))


def pipeline():
    stages = int(os.environ["WORLD_SIZE"])
    engine = initialize(PipelineModule(layers(), stages, loss_fn=loss_of))
    engine.load_checkpoint("saved")
    train(engine)


def goes_back():
    engine = initialize(Model(), zero_optimization={"stage": 1})
    train(engine, 13)
    engine.load_checkpoint("saved")
    train(engine)


def fine_tunes():
    engine = initialize(Model(), zero_optimization={"stage": 1})
    engine.load_checkpoint("../goes_back/saved")
    engine.global_steps = 0
    train(engine)


def two_engines():
    """As an actor and its critic."""
    engines = [initialize(Model()), initialize(Model(), zero_optimization={"stage": 2})]
    batches = iter(torch.utils.data.DataLoader(Text(0, 10**4), BATCH))
    for _ in range(options.steps):
        for engine in engines:
            take_step(engine, batches)


def one_engine_after_another():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    config = {"train_batch_size": BATCH * ACCUMULATION, "gradient_accumulation_steps": ACCUMULATION}
    for _ in range(2):
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        train(engine, options.steps // 2)


def diverges():
    engine = initialize(Model())
    train(engine, 5)
    next(engine.parameters()).data.fill_(float("nan"))
    train(engine)


def hugging_face():
    import transformers

    config = {"train_batch_size": "auto", "gradient_accumulation_steps": "auto"}
    for steps in SAVES_APART + 3, options.steps:
        arguments = transformers.TrainingArguments(
            "saved",
            max_steps=steps,
            gradient_accumulation_steps=ACCUMULATION,
            save_steps=SAVES_APART,
            deepspeed=config | {"zero_optimization": {"stage": 2}},
            optim="adamw_torch",
            report_to="none",
        )
        rows = torch.randint(VOCABULARY, (64, TOKENS))
        size = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=VOCABULARY, **size))
        data = [{"input_ids": row, "labels": row} for row in rows]
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train("saved/checkpoint-10" if steps == options.steps else None)
        say(engine=type(trainer.model_wrapped).__name__)


def unknown_version():
    original = deepspeed.DeepSpeedEngine._configure_distributed_model

    def without_a_size(engine, model):
        original(engine, model)
        del engine.seq_dp_world_size

    deepspeed.DeepSpeedEngine._configure_distributed_model = without_a_size
    train(initialize(Model()), 5)


def run(name):
    folder = options.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    deepspeed.init_distributed("gloo")
    globals()[name]()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", FutureWarning)
    # Or it would spend a minute on compiling a faster all-reduce.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if options.cases:
        # ZeRO imports the compiler.
        torch.compile(abs)
        run_in_forks(run, options.cases, options.folder)
    else:
        run("zero_3")
