"""Runs: their settings, their folder, and the host side of training."""
