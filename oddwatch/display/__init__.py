"""Numbers, times and sentences, for the terminal, the pages and the sinks alike."""
