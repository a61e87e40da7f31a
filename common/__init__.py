"""The few helpers that all layers share."""
