"""Alembic's migrations. Revisions are numbers, so that a newer store is known as such."""
