"""Each feature's readings beside its band: as arrays, packed for the store, and thinned for charts."""
