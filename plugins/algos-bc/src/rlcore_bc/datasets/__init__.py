"""Recorded episodes: finding, checking, reading and writing them."""
