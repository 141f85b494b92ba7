"""The built-in networks, written once against `ops`."""
