"""The one-class kernel Fisher discriminant's envelope and model selection."""
