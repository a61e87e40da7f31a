"""Stage 4: attempts to runs, and the steps that survive."""
