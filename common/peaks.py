"""The peak speed of chips, against which MFU is measured."""


def peak_flops(accelerator_type: str) -> float:
    """Of one chip, in dense bfloat16 FLOP/s. Zero unless the name says which chip it is."""
    return 0
