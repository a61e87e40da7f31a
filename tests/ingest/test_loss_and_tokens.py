"""What logs tell of the loss, and of the size of a step."""

import random

import pytest

from goodstream.accounting.events.compact import Event
from goodstream.common.peaks import peak_flops
from goodstream.ingest.logs.text.formats import PATTERN_EXAMPLE, pattern_format
from support.read_logs import open_logs, read
from support.simulated.outputs import MaxText, Megatron, OldMegatron, Output, Titan, write_board
from support.simulated.simulator import EPOCH

NAN, INF = float("nan"), float("inf")
PATTERN = pattern_format(PATTERN_EXAMPLE)
each_trainer = pytest.mark.parametrize("trainer", [Megatron, OldMegatron, Titan, MaxText])


class Plain(Output):
    line = "loss={loss} val_loss=nan"

    def print_step(self, seconds):
        self.say(f"{self.stamp()} step {self.step} {self.line.format(loss=self.loss)}")


def with_losses(output, *stretches, every=1):
    for steps, output.loss in stretches:
        output.train(steps, every=every)
    return output


def diverged_seconds(path, **options):
    return read(path, **options)["cumulative"]["badput_seconds"].get("DIVERGED", 0)


def settings_in(path, **options):
    events = [each for _, each in open_logs(path, **options).read()]
    return [each for each in events if getattr(each, "kind", None) == Event.SETTINGS]


@each_trainer
@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize("bad", [NAN, INF])
def test_steps_are_diverged_until_the_loss_is_finite_again(tmp_path, trainer, every, bad):
    output = with_losses(trainer().start(), (30, 2.5), (40, bad), (30, 2.5), every=every)
    path = output.finish().write(tmp_path / "log")
    assert diverged_seconds(path) == pytest.approx(80)
    assert read(path)["diverged_since"] is None


@each_trainer
@pytest.mark.parametrize(("steps", "every"), [(2, 1), (10, 10)])
def test_two_bad_steps_or_one_bad_line_are_no_divergence(tmp_path, trainer, steps, every):
    stretches = [(20, 2.5), (steps, NAN)] * 2 + [(20, 2.5)]
    output = with_losses(trainer().start(), *stretches, every=every)
    assert diverged_seconds(output.write(tmp_path / "log")) == 0


@each_trainer
def test_a_run_that_ends_well_with_a_nan_loss_says_since_when(tmp_path, trainer):
    output = with_losses(trainer().start(), (25, 2.5))
    since = output.now + 2 * (1 - output.first_step)
    path = with_losses(output, (75, NAN)).finish().write(tmp_path / "log")
    assert read(path)["diverged_since"] == pytest.approx(since)
    assert diverged_seconds(path) == pytest.approx(150, abs=2)


@pytest.mark.parametrize(("nan_iterations", "seconds"), [(0, 0), (1, 40)])
def test_fp16_overflows_count_only_with_a_nan_loss(tmp_path, nan_iterations, seconds):
    output = with_losses(Megatron().start(), (20, NAN))
    skipped = output.take().replace("skipped iterations:   0", "skipped iterations:   1")
    output.say(skipped.replace("nan iterations:   0", f"nan iterations:   {nan_iterations}"))
    path = with_losses(output, (20, 2.5)).write(tmp_path / "log")
    assert diverged_seconds(path) == pytest.approx(seconds)


def test_a_pipeline_stage_without_a_loss_tells_by_its_gradients(tmp_path):
    output = Titan().start()
    for step in range(1, 31):
        norm = "nan" if 10 < step <= 20 else "0.37"
        output.wait(2).log(f"step: {step}  loss: -4.0000  grad_norm:  {norm}")
    assert diverged_seconds(output.write(tmp_path / "log")) == pytest.approx(20)


@pytest.mark.parametrize("line", [Plain.line, "val loss nan | loss {loss}", '"loss": "{loss}"'])
def test_any_text_may_name_its_loss_and_recover_in_the_next_file(tmp_path, line):
    output = Plain()
    output.line = line
    with_losses(output, (10, 2.5), (20, NAN)).write(tmp_path / "1.log")
    with_losses(output, (20, 2.5)).write(tmp_path / "2.log")
    assert diverged_seconds(tmp_path, format=PATTERN) == pytest.approx(42, abs=2)
    assert read(tmp_path, format=PATTERN)["diverged_since"] is None


@pytest.mark.parametrize(
    ("usual", "bad", "seconds"),
    [
        ({"loss": 2}, {"loss": NAN}, 40),
        ({"lr": 1, "lm loss": 2}, {"lr": 1, "lm loss": INF}, 40),
        ({"learning/loss": 2, "lr": 1}, {"learning/loss": NAN, "lr": 1}, 40),
        ({"aux_loss": 2, "loss": 2}, {"aux_loss": NAN, "loss": 2}, 0),
        ({"train/loss": 2, "train/grad_norm": 1}, {"train/loss": 0, "train/grad_norm": NAN}, 40),
        ({"train/loss": 2, "train/grad_norm": 1}, {"train/loss": 2, "train/grad_norm": NAN}, 0),
        ({"train/loss": 2, "train/grad_norm": 1}, {"train/loss": 0, "train/grad_norm": 0}, 0),
    ],
)
def test_tensorboard_files_tell_of_the_loss(tmp_path, usual, bad, seconds):
    scalars = [
        (EPOCH + 2 * step, step, tag, number)
        for step in range(1, 41)
        for tag, number in (bad if 1 < step <= 21 else usual).items()
    ]
    assert diverged_seconds(write_board(tmp_path / "a", EPOCH, scalars)) == pytest.approx(seconds)


@each_trainer
def test_only_tokens_that_survive_count_each_at_its_attempts_batch_size(tmp_path, trainer):
    output = trainer().start().describe().train(70).wait(300)
    output.batch_size = 24
    job = read(output.start(resumed=40).describe().train(60).finish().write(tmp_path / "log"))
    # MaxText's first line after a restore comes a step late.
    assert job["tokens"] == pytest.approx((40 * 8 + 60 * 24) * 1024, abs=16 * 1024)
    assert job["settings"]["chips"] == 8


def test_a_batch_size_that_ramps_up_is_told_at_its_time_and_is_no_slowdown(tmp_path):
    output, changes = Megatron(target=600).start().describe(), []
    for output.batch_size in 8, 16, 24:
        changes.append((output.now, output.batch_size))
        output.train(200, seconds=output.batch_size / 4)
    path = output.finish().write(tmp_path / "log")
    told = [(each.time_micros / 1e6, each.settings.batch_size) for each in settings_in(path)]
    assert told[1:] == changes
    assert (read(path)["tokens"], read(path)["slowdowns"]) == (200 * 48 * 1024, [])


def test_megatrons_flops_come_from_its_most_precise_line(tmp_path):
    output = Megatron().start()
    for seconds in 100, *[0.1] * 20:
        speed = f"| throughput per GPU (TFLOP/s/GPU): {31.26 / seconds:.1f} | learning"
        output.train(1, seconds)
        output.lines[-1] = output.lines[-1].replace("| learning", speed)
    told = settings_in(output.write(tmp_path / "log"))[-1].settings
    assert told.flops_per_step == pytest.approx(8 * 31.26e12, rel=1e-3)


@pytest.mark.parametrize(
    "line", ["variable_seq_lengths ..... True", "decoder_seq_length ..... 128"]
)
def test_tokens_that_vary_are_unknown(tmp_path, line):
    path = Megatron().start().describe().say(f" 0:   {line}").train(20).write(tmp_path / "log")
    assert read(path)["tokens"] is None


@pytest.mark.parametrize(
    ("lines", "chip", "peak"),
    [
        ([], "NVIDIA H100 80GB HBM3", 989e12),
        (["Peak FLOPS used for computing MFU: 5.000e+14"], "New", 500e12),
        (["Peak flops undefined for: New", "Peak FLOPS used for computing MFU: 3e+14"], "New", 0),
    ],
)
def test_torchtitans_mfu_is_its_own_unless_it_guessed_the_peak(tmp_path, lines, chip, peak):
    output = Titan()
    output.batch_size = 512
    job = read(
        output.start().describe(chip).say(*lines).train(100).finish().write(tmp_path / "log")
    )
    mfu = pytest.approx(1e14 * output.speeds(2)[1] / peak, rel=0.02) if peak else None
    assert job["mfu_percent"] == mfu


@pytest.mark.parametrize(
    ("backend", "chips", "peak_per_device"),
    [
        ("PJRT C API\nTFRT TPU v6 lite", 8, 918e12),
        ("PJRT C API\nTFRT TPU7x", 4, 2307e12 / 2),
        ("PJRT C API\ncuda 12090", 8, 0),
        ("cpu", 0, 0),
    ],
)
def test_maxtexts_devices_are_not_always_chips(tmp_path, backend, chips, peak_per_device):
    output = MaxText()
    output.batch_size = 512
    job = read(output.start().describe(backend).train(100).write(tmp_path / "log"))
    mfu = 1e14 * output.speeds(2)[1] / peak_per_device if peak_per_device else None
    assert job["settings"]["chips"] == chips
    assert job["mfu_percent"] == (mfu and pytest.approx(mfu, rel=0.02))


def test_counted_tokens_that_vary_add_up_with_few_changes(tmp_path):
    output, chance, total = Plain(), random.Random(0), 0
    for index in range(300):
        tokens = round(chance.gauss(4000 if index < 150 else 6000, 200))
        output.line, total = f"wpb={tokens}, bsz=123.4", total + 100 * tokens
        output.train(100, every=100)
    path = output.write(tmp_path / "log")
    assert read(path, format=PATTERN)["tokens"] == pytest.approx(total, rel=0.03)
    assert len(settings_in(path, format=PATTERN)) < 20


def test_tensorboard_files_tell_the_size_of_a_step(tmp_path):
    def board(name, values, text=None):
        scalars = [
            (EPOCH + 2 * step, step, *each) for step in range(1, 9) for each in values(step).items()
        ]
        return settings_in(write_board(tmp_path / name, EPOCH, scalars, text))[-1].settings

    def megatron(step):
        # The first step's time is left out.
        timers = {"iteration-time": 2} if step > 1 else {}
        return {"lm loss": 2, "batch-size": 16, **timers, "throughput": 300 if timers else 5}

    told = board("a", megatron, {"world_size/text_summary": "4", "seq_length/text_summary": "10"})
    assert (told.chips, told.batch_size, told.tokens_per_step) == (4, 16, 160)
    assert told.flops_per_step == pytest.approx(4 * 2 * 300e12)
    told = board("b", lambda step: {"train/loss": 2, "train/num_input_tokens_seen": 700 * step})
    assert told.tokens_per_step == 700


@pytest.mark.parametrize(
    ("tflops", "names"),
    [
        (989, "NVIDIA H100 80GB HBM3, nvidia-h100-mega-80gb, nvidia-h100-80gb, h100_sxm5"),
        (989, "NVIDIA H200, nvidia-h200-141gb, NVIDIA GH200 120GB, NVIDIA GH200 144G HBM3e"),
        (756, "NVIDIA H100 PCIe, nvidia_h100_pcie"),
        (312, "NVIDIA A100-SXM4-80GB, NVIDIA A100 80GB PCIe, nvidia-tesla-a100, a100"),
        (1300, "AMD Instinct MI300X, AMD_Instinct_MI300X_OAM"),
        (197, "TPU v5 lite, tpu-v5-lite-podslice, tpu-v5-lite-device"),
        (459, "TPU v5, tpu-v5p-slice"),
        (0, "h100, NVIDIA H100, h200, v100, gpu, , a100+h100_pcie, TPU v4 lite, NVIDIA A10G"),
        (0, "NVIDIA A100-SXM4-40GB MIG 1g.5gb, a100_3g.20gb, NVIDIA GeForce RTX 4090 Laptop GPU"),
    ],
)
def test_a_chips_peak_is_known_only_if_its_name_says_which_it_is(tflops, names):
    assert {peak_flops(name) for name in names.split(", ")} == {tflops * 1e12}
