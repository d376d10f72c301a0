"""Networks, and the preparation of their inputs."""
