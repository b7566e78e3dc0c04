"""Layers, gradients and the optimizer. Nothing here does I/O."""
