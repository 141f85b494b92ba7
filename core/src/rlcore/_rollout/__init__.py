"""Workers, which bring policies and sources together."""
