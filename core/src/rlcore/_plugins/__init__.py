"""The plugin host and the names that it resolves."""
