"""A tiny GPT-2 in Hugging Face's Trainer. It knows of goodstream only if it is told to."""

import contextlib
import os
import time

import transformers
from timed import TOKENS, VOCABULARY, Text, options, say, spoil, step_done
from transformers.trainer_utils import get_last_checkpoint


class TimedTrainer(transformers.Trainer):
    def evaluate(self, *args, **kwargs):
        began = time.time()
        metrics = super().evaluate(*args, **kwargs)
        say(eval=time.time() - began)
        return metrics


class Steps(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        spoil(kwargs["model"], state.global_step)
        control.should_training_stop |= step_done(state.global_step)

    def on_save(self, args, state, control, **kwargs):
        say(save=state.global_step)


callbacks, job = [Steps()], contextlib.nullcontext()
if options.stop_early:
    callbacks.append(transformers.EarlyStoppingCallback(1, early_stopping_threshold=100))
if options.by_hand:
    from goodstream.trainers import HuggingFaceCallback

    callbacks.append(HuggingFaceCallback())
if options.own_job:
    from goodstream.trainers import goodput_job

    job = goodput_job({"run_name": "own", "enable_goodput_recording": True})

size = {"n_embd": 128, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
config = transformers.GPT2Config(vocab_size=VOCABULARY, n_positions=TOKENS, **size)
arguments = transformers.TrainingArguments(
    output_dir=options.folder,
    run_name="tiny",
    max_steps=options.steps,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=20,
    save_steps=20,
    metric_for_best_model="loss",
    use_cpu=True,
    ddp_backend="gloo" if "RANK" in os.environ else None,
    report_to="tensorboard" if options.tensorboard else "none",
    logging_steps=1 if options.tensorboard else 500,
)
trainer = TimedTrainer(
    transformers.GPT2LMHeadModel(config),
    arguments,
    train_dataset=Text(200, seconds=options.data_seconds),
    eval_dataset=Text(200),
    callbacks=callbacks,
)
with job:
    trainer.train(resume_from_checkpoint=get_last_checkpoint(options.folder))
