"""One run for each of several seeds, in one folder."""
