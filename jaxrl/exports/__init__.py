"""Policies as files that run without jaxrl, for any batch size."""
