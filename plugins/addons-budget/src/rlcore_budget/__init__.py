"""Limits on what an episode may cost, as an add-on."""
