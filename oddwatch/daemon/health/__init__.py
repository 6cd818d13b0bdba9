"""Tells other programs that the daemon is alive, and how it is doing."""
