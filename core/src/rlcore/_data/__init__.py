"""Spaces, fragments, and the maths on them."""
