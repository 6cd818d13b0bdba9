"""Parsers that turn files and messages into rows."""
