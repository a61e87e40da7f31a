"""Adapters record a framework's training loop from outside. None imports its framework.

`frameworks` says which to attach under `goodstream exec`. They work through `seams`, and the two
for PyTorch share `recording`.
"""
