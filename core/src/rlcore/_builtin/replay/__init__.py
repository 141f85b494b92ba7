"""Replay: fragments become transitions, which buffers keep and draw as training batches."""
