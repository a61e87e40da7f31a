"""Small JAX trainers that show how to record goodput.

To write another recipe, start from `pretrain.py`. The recording is in `loop.py`. On several hosts,
run the same command with `distributed=true` and a shared `checkpoint_dir`. Only the form with
`coordinator_address` has been tested.
"""
