"""From a batch to verdicts and incidents. It stores nothing, so `run` and `scan` share it."""
