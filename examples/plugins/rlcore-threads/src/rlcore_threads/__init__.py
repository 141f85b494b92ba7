"""Workers on threads for rlcore."""
