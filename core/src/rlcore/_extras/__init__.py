"""Features behind extras, which training never imports."""
