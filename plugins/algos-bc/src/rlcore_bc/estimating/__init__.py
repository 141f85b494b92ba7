"""What a policy would earn, told from logs alone."""
