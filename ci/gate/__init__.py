"""Judges a run's test durations against main's. docs/ci/gate.md explains the rule."""
