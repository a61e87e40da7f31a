"""Slurm's and Kubernetes's records as allocations, from files or from the schedulers."""
