"""From bytes and records to rows: what the file source reads, and what other sources share with it."""
