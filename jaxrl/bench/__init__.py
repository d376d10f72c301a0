"""Timing environments and training on the hardware at hand."""
