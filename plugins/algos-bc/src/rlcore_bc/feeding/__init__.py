"""From a checked dataset to batches: each worker's share, where it is kept, and the draws."""
