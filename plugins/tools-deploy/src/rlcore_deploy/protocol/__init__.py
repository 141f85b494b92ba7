"""The HTTP protocol, which serving and training share."""
