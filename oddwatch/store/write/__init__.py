"""What the daemon and operators write."""
