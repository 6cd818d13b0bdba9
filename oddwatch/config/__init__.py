"""TOML to typed settings."""
