"""Applies operators' feedback to models and incidents."""
