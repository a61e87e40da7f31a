"""Judges a run's test durations against main's. docs/gate.md explains the rule."""
