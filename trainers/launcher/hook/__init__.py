"""The launcher puts this folder on the trainer's PYTHONPATH, so it must hold nothing else."""
