"""Stage 6: causes to the figures of windows."""
