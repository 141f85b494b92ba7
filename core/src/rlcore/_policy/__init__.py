"""The policies that act and learn, on any backend."""
