"""A tiny model in Lightning's Trainer. It knows of goodstream only if it is told to."""

import contextlib
import importlib
import time
from pathlib import Path

import torch
from timed import VOCABULARY, Text, options, say, spoil, step_done
from torch.utils.data import DataLoader

lightning = importlib.import_module(options.package)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.lr, self.flops_per_batch = 1e-3, 10**9
        layer = torch.nn.TransformerEncoderLayer(128, 2, 512, batch_first=True)
        self.layers = torch.nn.Sequential(
            torch.nn.Embedding(VOCABULARY, 128),
            torch.nn.TransformerEncoder(layer, 2),
            torch.nn.Linear(128, VOCABULARY),
        )

    def training_step(self, batch, index):
        logits = self.layers(batch["input_ids"])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())
        if options.tensorboard and self.training:
            self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("loss", self.training_step(batch, index), batch_size=8)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.lr)

    def on_train_batch_end(self, outputs, batch, index):
        if index % 2:
            spoil(self, self.global_step)
            self.trainer.should_stop |= step_done(self.global_step)

    def on_save_checkpoint(self, checkpoint):
        say(save=self.global_step)

    def on_validation_start(self):
        self.began = time.time()

    def on_validation_end(self):
        say(eval=time.time() - self.began)


class TwoOptimizers(Model):
    automatic_optimization = False

    def training_step(self, batch, index):
        loss = super().training_step(batch, index)
        if self.training:
            self.manual_backward(loss)
            for optimizer in self.optimizers():
                optimizer.step()
        return loss

    def configure_optimizers(self):
        return [torch.optim.SGD(layer.parameters()) for layer in self.layers[1:]]


def main():
    saves = lightning.callbacks.ModelCheckpoint(options.folder, "saved", every_n_train_steps=20)
    callbacks, job = [saves], contextlib.nullcontext()
    if options.stop_early:
        callbacks.append(lightning.callbacks.EarlyStopping("loss", min_delta=100, patience=1))
    if options.by_hand:
        from goodstream.trainers import LightningCallback

        callbacks.append(LightningCallback())
    if options.own_job:
        from goodstream.trainers import goodput_job

        job = goodput_job({"run_name": "own", "enable_goodput_recording": True})

    loggers = lightning.loggers
    logger = loggers.TensorBoardLogger if options.tensorboard else loggers.CSVLogger
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=options.strategy,
        devices=1 if options.strategy == "auto" else 2,
        max_steps=options.steps,
        accumulate_grad_batches=1 if options.two_optimizers else 2,
        logger=logger(options.folder, name="tiny"),
        # Lightning's TensorBoard files cannot show how long a validation took.
        **({"log_every_n_steps": 1, "limit_val_batches": 0} if options.tensorboard else {}),
        callbacks=callbacks,
    )
    saved = Path(options.folder, "saved.ckpt")
    model = TwoOptimizers() if options.two_optimizers else Model()
    if options.tune:
        data = DataLoader(Text(160), batch_size=4)
        lightning.tuner.Tuner(trainer).lr_find(model, data, num_training=5, update_attr=False)
    with job:
        trainer.fit(
            model,
            DataLoader(Text(160, seconds=options.data_seconds), batch_size=4),
            DataLoader(Text(200), batch_size=8),
            ckpt_path=saved if saved.exists() else None,
        )


if __name__ == "__main__":
    main()
