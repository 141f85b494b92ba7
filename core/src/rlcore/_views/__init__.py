"""Show runs as they go: live in a terminal or a notebook, and as plain lines elsewhere."""
