"""The built-in ways to explore."""
