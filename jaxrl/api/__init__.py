"""The functions that `jaxrl` exports and the CLI calls."""

from jaxrl_envs import UsageError as UsageError
