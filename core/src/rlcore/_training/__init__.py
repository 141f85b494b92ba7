"""The trainer and the run around it."""
