"""Detection: arrays in, arrays out, no I/O."""
