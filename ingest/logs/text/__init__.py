"""A trainer's own output to events."""
