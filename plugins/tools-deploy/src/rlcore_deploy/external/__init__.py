"""`--env external`: training on the episodes that clients play."""
