"""The run folder: its files, checkpoints, metrics and stored policies."""
