"""Supervised actors, in this process or on Ray."""
