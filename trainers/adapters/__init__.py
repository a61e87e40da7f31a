"""Adapters record a framework's training loop from outside. None imports its framework.

`frameworks` says which to attach under `goodstream exec`. They work through `patches`, and record
through a `loop`. The two for PyTorch share `recording`.
"""
