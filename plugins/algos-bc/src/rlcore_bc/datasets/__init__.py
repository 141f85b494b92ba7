"""Recorded episodes: finding, checking, sharing out and writing them."""
