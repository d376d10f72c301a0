"""Published results, reproduced on jaxrl's public API: python -m experiments NAME."""
