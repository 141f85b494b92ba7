"""Typed settings: their definition, their layers and the files that hold them."""
