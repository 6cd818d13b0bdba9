"""What each feature should read, and how far off is usual."""
