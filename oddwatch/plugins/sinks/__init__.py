"""The built-in sinks. Each module registers its own through the public hook."""
