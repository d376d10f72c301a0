"""Settings, presets and TOML. Nothing here knows what a run folder holds."""

from jaxrl.config.code import Code
from jaxrl.config.config import Config
from jaxrl.config.population import Population, Wave

__all__ = ["Code", "Config", "Population", "Wave"]
