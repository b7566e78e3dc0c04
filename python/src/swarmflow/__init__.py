"""Swarmflow for Python: `worker` runs activities, and `stages` runs those of training with JAX."""
