"""The peak speed of chips, against which MFU is measured."""

import re
from functools import lru_cache

# Dense bfloat16 TFLOP/s: half of the figures "with sparsity". Each group names the file that it was
# taken from. The keys are names as `peak_flops` shortens them.
_TFLOPS = {
    # github.com/pytorch/torchtitan, torchtitan/tools/utils.py, which cites the data sheets.
    "a100": 312,
    "a100 sxm": 312,
    "a100 pcie": 312,
    "rtx a6000": 154.85,
    "l40s": 362,
    "h20": 148,
    "h100 sxm": 989,
    "h100 hbm3": 989,
    "h100 pcie": 756,
    "h100 nvl": 835,
    "h200 sxm": 989,
    "b200": 2250,
    "b300": 2250,
    "b300 sxm": 2250,
    "gb200": 2500,
    "gb300": 2500,
    # Half of the card, since torch and Slurm count each of its two dies as a GPU.
    "mi250x": 191.5,
    "mi300x": 1300,
    "mi325x": 1300,
    "mi350x": 2300,
    "mi355x": 2500,
    # Of a whole chip, though JAX shows the two cores of a v2, a v3 or a 7x as two devices.
    "tpu v4": 275,
    "tpu v5e": 197,
    "tpu v5 lite": 197,
    "tpu v5": 459,
    "tpu v5p": 459,
    "tpu v6e": 918,
    "tpu v6 lite": 918,
    "tpu7x": 2307,
    # Lightning 2.6, lightning/fabric/utilities/throughput.py.
    "tpu v2": 45,
    "tpu v3": 123,
    "l4": 121,
    "l40": 181,
    # github.com/karpathy/nanochat, nanochat/common.py.
    "h200 nvl": 836,
    "a800": 312,
    "a800 sxm": 312,
    "a800 pcie": 312,
    "a30": 165,
    "a40": 149.7,
    "rtx 3090": 71,
    "rtx 4090": 165.2,
    "rtx 5090": 209.5,
    "mi300a": 980.6,
    # github.com/stas00/ml-engineering, compute/accelerator/README.md.
    "gh200": 989,
    # github.com/mosaicml/composer, composer/callbacks/speed_monitor.py. The V100 and the T4 have no
    # bfloat16, so theirs are for float16.
    "a10": 125,
    "v100 sxm": 125,
    "v100 pcie": 112,
    "v100s pcie": 130,
    "t4": 65,
}
# Without the form factor, these alone say which it is: the driver's name, and GKE's.
_WHOLE_NAMES = {
    "nvidia h200": "h200 sxm",
    "nvidia h200 141gb": "h200 sxm",
    "nvidia h100 80gb": "h100 sxm",
    "nvidia h100 mega 80gb": "h100 sxm",
}
# Words that change nothing. Any other, such as "MIG" or "Laptop", makes it another chip.
_FILLER = re.compile(r"nvidia|tesla|geforce|amd|instinct|oam|(?:pod)?slice|device|\d\d+gb?|hbm3e")
_TWO_DEVICES_A_CHIP = {"TPU v2", "TPU v3", "TPU7", "TPU7x"}


@lru_cache(maxsize=256)
def peak_flops(accelerator_type: str) -> float:
    """Of one chip, in dense bfloat16 FLOP/s. Zero unless the name says which chip it is."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"sxm\d", "sxm", accelerator_type.lower()))
    short = " ".join(word for word in words if not _FILLER.fullmatch(word))
    name = _WHOLE_NAMES.get(" ".join(words), short.replace("gh200 hbm3", "gh200"))
    return 1e12 * _TFLOPS.get(name, 0)


def devices_per_chip(device_kind: str) -> int:
    """How many devices JAX shows for a chip of that kind."""
    return 2 if device_kind in _TWO_DEVICES_A_CHIP else 1
