"""The JAX backend of the stage host, and swarmflow-jax-worker, which starts the two."""
