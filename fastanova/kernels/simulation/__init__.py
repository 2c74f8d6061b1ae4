"""Running summaries of replicates."""
