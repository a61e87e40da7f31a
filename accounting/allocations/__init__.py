"""What a scheduler knows: when a job waited, which chips it held, and how each attempt ended."""
