"""The training loops. None knows an algorithm."""
