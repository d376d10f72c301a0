"""Encoders of camera frames, which are trained before an agent is."""

KINDS = ("supervised", "vae")
