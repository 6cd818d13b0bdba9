"""The engine, the scheduler's jobs, and delivery."""
