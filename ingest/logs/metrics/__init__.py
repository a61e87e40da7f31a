"""The files in which trainers keep their metrics, to events."""
