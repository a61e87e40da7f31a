"""Stage 3: an attempt's time to causes."""
