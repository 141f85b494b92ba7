"""The `rlcore` command."""
