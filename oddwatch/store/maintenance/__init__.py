"""Backups, moves to another database, and the removal of what is old."""
