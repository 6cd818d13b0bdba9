"""The built-in sources. Each module registers its own through the public hook."""
