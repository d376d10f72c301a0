"""Settings, presets and TOML. Nothing here knows what a run folder holds."""
