"""Stage 5: causes to the figures of windows."""
