"""What trainers print, written to a clock of our own."""

import struct
import time

from support.simulated.simulator import EPOCH


class Output:
    """Times are in UTC plus `offset_hours`."""

    first_step = 1
    # A sample has 1,024 tokens, and each takes 6 GFLOP. There are 8 chips.
    loss, batch_size = 2.503115, 8

    def __init__(self, target=100, start=EPOCH, offset_hours=0):
        self.now, self.target, self.offset_hours = start, target, offset_hours
        self.lines, self.step = [], self.first_step - 1

    def stamp(self, form="%Y-%m-%d %H:%M:%S", point="."):
        whole, millis = divmod(round(self.now * 1000), 1000)
        local = time.gmtime(whole + 3600 * self.offset_hours)
        return f"{time.strftime(form, local)}{point}{millis:03}"

    def say(self, *lines):
        self.lines += lines
        return self

    def wait(self, seconds):
        self.now += seconds
        return self

    def speeds(self, seconds):
        """Each chip's tokens and TFLOP a second."""
        tokens = self.batch_size * 1024 / 8 / (seconds or 1)
        return tokens, tokens * 6e-3

    def train(self, steps, seconds=2.0, every=1):
        for _ in range(steps):
            self.step += 1
            self.wait(seconds)
            if self.step % every == 0:
                self.print_step(seconds)
        return self

    def take(self):
        """The text since the last call."""
        lines, self.lines = self.lines, []
        return "".join(line + "\n" for line in lines)

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.take())
        return path


class Megatron(Output):
    has_times = True

    def at(self, what):
        return self.say(f" 0: [{what}] datetime: {self.stamp()} ")

    def start(self, resumed=0):
        self.step = resumed
        self.say(" 0: using world size: 8, data-parallel size: 8").wait(20)
        self.say(" 0: time to initialize megatron (seconds): 20.000")
        self.at("after megatron is initialized")
        if resumed:
            self.say(f" 0:   successfully loaded checkpoint from /ckpt at iteration {resumed}")
            self.timer("load-checkpoint", 4)
        return self.at("before the start of training step")

    def describe(self):
        return self.say(" 0:   seq_length ...................... 1024")

    def timer(self, name, seconds):
        return self.say(f" 7:     {name} ......: (1.00, {seconds * 1000:.2f})").wait(seconds)

    def print_step(self, seconds):
        loss = f" lm loss: {self.loss:.6E} |" * (self.loss > 0)
        self.say(
            f" 7: {f' [{self.stamp()}]' * self.has_times} iteration {self.step:8}/{self.target:8} |"
            f" consumed samples: {self.step * 8:12} | elapsed time per iteration (ms):"
            f" {seconds * 1000:.1f} | learning rate: 3.000000E-04 |"
            f" global batch size: {self.batch_size:5} |{loss} loss scale: 1.0 | grad norm: 0.412 |"
            " number of skipped iterations:   0 | number of nan iterations:   0 |"
        )

    def save(self, seconds):
        return self.timer("save-checkpoint", seconds)

    def evaluate(self, seconds):
        return self.timer("evaluate", seconds).say(f" 7:  validation loss at iteration {self.step}")

    def finish(self):
        return self.at("after training is done")


class OldMegatron(Megatron):
    has_times = False


class Titan(Output):
    """Two ranks say everything."""

    def log(self, text):
        line = f"[titan] {self.stamp(point=',')} - root - INFO - {text}"
        return self.say(f"[rank0]:{line}", f"[rank1]:{line}")

    def start(self, resumed=0):
        self.step = resumed
        self.log("Starting job: tiny").wait(20)
        self.log(f"Trainer is initialized with sequence length 8, total steps {self.target}")
        if resumed:
            self.wait(4).log("Finished loading the checkpoint in 4.00 seconds.")
        return self.log(f"Training starts at step {resumed + 1}")

    def describe(self, chip="NVIDIA H100 80GB HBM3"):
        self.log("Building 2-D device mesh with ['dp_shard', 'tp'], [4, 2]")
        self.log(f"CUDA capacity: {chip} with 79.10GiB memory")
        return self.log(
            f"Trainer is initialized with local batch size 2, global batch size {self.batch_size}, "
            "gradient accumulation steps 1, sequence length 1024"
        )

    def print_step(self, seconds):
        tokens, tflops = self.speeds(seconds)
        self.log(
            f"\x1b[31mstep: {self.step:2}  \x1b[32mloss: {self.loss:7.4f}  tps: {tokens:,.0f}  "
            f"tflops: {tflops:,.2f}\x1b[39m"
        )

    def save(self, seconds):
        done = (
            f"Finished saving the checkpoint (or staging if async is enabled)in {seconds} seconds"
        )
        return self.wait(seconds).log(done)

    def evaluate(self, seconds):
        self.log(f"Running validation at step {self.step}").wait(seconds)
        return self.log(f"validate step: {self.step}  loss: 2.6")

    def finish(self):
        return self.log("Training completed")


class MaxText(Output):
    first_step = 0

    def log(self, text):
        return self.say(f"I{self.stamp('%m%d %H:%M:%S')}000 1397 train.py:318] {text}")

    def start(self, resumed=0):
        self.step = resumed - 1
        self.log(f"Config param steps: {self.target}").wait(1)
        self.log("System Information: Jax Version: 0.12.1").wait(19)
        if resumed:
            self.log(f"restoring from this run's directory step {resumed - 1}")
            self.wait(4).log("[process=0] [sync] Finished load in 4.00 seconds @ /ckpt")
        return self.log("number parameters: 1.000 billion")

    def describe(self, backend="PJRT C API\nTFRT TPU v6 lite"):
        self.log(f"System Information: Jax Backend: {backend}")
        return self.log("Num_devices: 8, shape (1, 8)")

    def print_step(self, seconds):
        tokens, tflops = self.speeds(seconds)
        self.log(
            f"completed step: {self.step}, seconds: {seconds:.3f}, TFLOP/s/device: {tflops:.3f}, "
            f"Tokens/s/device: {tokens:.3f}, total_weights: 8192, loss: {self.loss:.3f}"
        )

    def save(self, seconds):
        self.log(
            f"Waited 0.1 seconds for step {self.step} to finish before starting checkpointing."
        )
        return self.wait(seconds).log(
            f"Started an asynchronous checkpoint save for step {self.step}"
        )

    def evaluate(self, seconds):
        self.log(f"Starting eval after train step {self.step}").wait(seconds)
        return self.log(f"Completed eval after train step {self.step}, loss=2.6")

    def finish(self):
        return self


class NewTitan(Titan):
    """As version 0.4 starts."""

    def start(self, resumed=0):
        self.step = resumed
        self.log("torchtitan version: 0.4.0").wait(20)
        self.log(
            "Trainer is initialized with 1024 tokens per DP rank, 8192 tokens per train step, "
            f"maximum context length 1024, total steps {self.target} (warmup 2)"
        )
        if resumed:
            self.wait(4).log("Finished loading the checkpoint in 4.00 seconds.")
        return self.log(f"Training starts at step {resumed + 1}")


class HuggingFace(Output):
    """Both of `Trainer`'s streams, at the level `info`. An epoch has 40 steps."""

    grad_norm = 1.5

    def log(self, text):
        return self.say(f"[INFO|trainer.py:7] {self.stamp(point=',')} >> {text}")

    def start(self, resumed=0):
        self.step = resumed
        self.log("loading weights file model.safetensors").wait(20)
        self.log("***** Running training *****")
        self.log("  Num examples = 1,280").log("  Num Epochs = 3")
        self.log("  Total train batch size (w. parallel, distributed & accumulation) = 32")
        self.log(f"  Total optimization steps = {self.target:,}")
        if resumed:
            self.log(f"  Continuing training from global step {resumed}")
        self.opened = self.now
        return self.bar(0, self.target, 0, "?it/s")

    def bar(self, step, total, seconds, rate):
        elapsed = f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"
        return self.say(f"\r{100 * step // total:3}%|█ | {step}/{total} [{elapsed}<00:09, {rate}]")

    def draw(self, seconds=2):
        return self.bar(self.step, self.target, self.now - self.opened, f"{seconds:5.2f}s/it")

    def print_step(self, seconds):
        self.draw(seconds)
        if self.step % 5 == 0:
            self.say(str(self.values())).draw(seconds)

    def values(self):
        return {"loss": self.loss, "grad_norm": self.grad_norm, "epoch": round(self.step / 40, 2)}

    def save(self, seconds):
        self.log(f"Saving model checkpoint to out/checkpoint-{self.step}")
        self.wait(seconds / 2).log("Model weights saved in out/model.safetensors")
        return self.wait(seconds / 2).log("tokenizer config file saved in out/tokenizer.json")

    def evaluate(self, seconds):
        self.log("\n***** Running Evaluation *****").log("  Num examples = 64")
        self.bar(0, 64, 0, "?it/s").wait(seconds).bar(64, 64, seconds, " 8.00it/s")
        return self.draw()

    def finish(self):
        return self.log("\n\nTraining completed. Do not forget to share your model =)\n\n")


class QuietHuggingFace(HuggingFace):
    """At the default level, `Trainer` prints only bars and dicts. The script tells the time."""

    def log(self, text):
        return self.say(f"{self.stamp()} - train - Go") if "Running training" in text else self


class LlamaFactory(HuggingFace):
    """Its `running_log.txt`."""

    def log(self, text):
        return self.say(f"[INFO|{self.stamp()[:19]}] trainer.py:7 >> {text}", "")

    def bar(self, *figures):
        return self

    def print_step(self, seconds):
        if self.step % 5 == 0:
            self.log(str(self.values()))


def traceback(message, prefix="", file="/code/train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 7, in run', "    go()"]
    return [prefix + line for line in (*lines, message)]


def write_board(path, created, scalars, text=None):
    """With TensorBoard's own writer. `scalars` holds a time, a step, a tag and a value each."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    events = [Event(wall_time=created, file_version="brain.Event:2")]
    for tag, words in (text or {}).items():
        tensor = {"dtype": "DT_STRING", "string_val": [words.encode()]}
        events.append(Event(wall_time=created, summary={"value": [{"tag": tag, "tensor": tensor}]}))
    for seconds, step, tag, number in scalars:
        # The two ways in which a scalar is written.
        tensor = {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", number)}
        value = {"tensor": tensor} if tag == "loss" else {"simple_value": number}
        events.append(
            Event(wall_time=seconds, step=step, summary={"value": [{"tag": tag, **value}]})
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path
