"""Settings, memory and the parallel map over tiles: short ranges of a job's items."""
