"""Data and checkpoints, in files or in S3."""
