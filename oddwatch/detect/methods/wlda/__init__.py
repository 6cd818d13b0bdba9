"""Worst-case LDA on plain arrays. Start at `solve.solve`."""
