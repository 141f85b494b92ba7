"""What the core offers as a plugin would, on public names alone."""
