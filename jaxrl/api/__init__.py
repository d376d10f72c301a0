"""The functions that `jaxrl` exports and the CLI calls."""
