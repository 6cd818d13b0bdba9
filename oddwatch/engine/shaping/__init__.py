"""Reshapes a source's rows before they are scored."""
