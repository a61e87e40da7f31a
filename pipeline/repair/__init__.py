"""Counting a job again from its archive."""
