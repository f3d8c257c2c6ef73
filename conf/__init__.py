"""Family defaults, presets and Hydra's own settings, as YAML."""
