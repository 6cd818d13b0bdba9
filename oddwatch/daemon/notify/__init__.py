"""From incidents to the outbox, and from there to the sinks."""
