"""Settings, and the one map over tiles. Nothing else in the package knows of threads."""
