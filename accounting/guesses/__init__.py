"""Stage 3, for a trainer without the device's clock: what the device must have done."""
