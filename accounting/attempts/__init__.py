"""Stage 2: events to attempts."""
