"""Stage 1: events, cut down to what the accounting needs."""
