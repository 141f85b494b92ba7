"""Distributions and returns, as pure functions of `ops`."""
