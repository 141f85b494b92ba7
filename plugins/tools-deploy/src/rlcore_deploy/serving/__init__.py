"""`rlcore serve`: a saved policy behind the protocol."""
