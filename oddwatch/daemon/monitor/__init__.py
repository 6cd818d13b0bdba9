"""One monitor at work: from its source, through the engine, to a commit."""
