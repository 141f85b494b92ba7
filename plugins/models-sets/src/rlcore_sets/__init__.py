"""Sets and graphs for rlcore. It is used through settings, and has no public names."""
